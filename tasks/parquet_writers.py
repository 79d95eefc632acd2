"""Writing Parquet: the source's own columns if it is Parquet too, or else columns typed by their values."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .records import PARQUET_ROWS, Parquet
from .sources import Row, Write, flat
from .tables import Table


def arrow_fields(kinds: Mapping[str, type]) -> list[Any]:
    import pyarrow as pa

    types = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
    return [pa.field(name, types[kind]) for name, kind in kinds.items()]


@contextmanager
def new_parquet(path: Path, source: Table, added: Mapping[str, type]) -> Iterator[Write]:
    import pyarrow as pa

    kinds = {**_kinds(source), **added}
    schema = pa.schema(arrow_fields(kinds))
    texts = [name for name, kind in kinds.items() if kind is str]

    def batch(rows: list[Row]) -> Any:
        cells = [row | {name: str(flat(row[name])) for name in texts if row.get(name) is not None} for _, row in rows]
        return pa.Table.from_pylist(cells, schema)

    with _in_batches(path, schema, batch) as write:
        yield write


@contextmanager
def extended_parquet(path: Path, reader: Parquet, added: Mapping[str, type]) -> Iterator[Write]:
    """The source's cells never become Python values, and its metadata stays, so pandas finds its types and index."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    own, fields = pq.read_schema(reader.source.path), arrow_fields(added)
    schema = pa.schema([*own, *fields], own.metadata)
    originals = reader.batches()
    current, first = next(originals), 1

    def batch(rows: list[Row]) -> Any:
        nonlocal current, first
        pieces = []
        places: list[int] = []
        for number, _ in rows:
            while number >= first + len(current):
                pieces.append(current.take(pa.array(places, pa.int64())))
                first, places = first + len(current), []
                current = next(originals)
            places.append(number - first)
        kept = pa.Table.from_batches([*pieces, current.take(places)])
        new = [pa.array([row[field.name] for _, row in rows], field.type) for field in fields]
        return pa.Table.from_arrays([*kept.columns, *new], schema=schema)

    with _in_batches(path, schema, batch) as write:
        yield write


@contextmanager
def _in_batches(path: Path, schema: Any, batch: Callable[[list[Row]], Any]) -> Iterator[Write]:
    import pyarrow.parquet as pq

    waiting: list[Row] = []
    with pq.ParquetWriter(path, schema) as file:

        def write(number: int, row: dict[str, Any]) -> None:
            waiting.append((number, row))
            if len(waiting) == PARQUET_ROWS:
                file.write_table(batch(waiting))
                waiting.clear()

        yield write
        if waiting:
            file.write_table(batch(waiting))


def _kinds(source: Table) -> dict[str, type]:
    """Each column's one type; text where it has several."""
    seen = defaultdict(set)
    for _, row in source:
        for name, value in row.items():
            if value is not None:
                seen[name].add(str if isinstance(value, int) and abs(value) >= 2**53 else type(value))
    plain = {frozenset({bool}): bool, frozenset({int}): int, frozenset({float}): float, frozenset({int, float}): float}
    return {name: plain.get(frozenset(seen[name]), str) for name in source.columns}
