"""Writing a table row by row, so that users' text stays text."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from ..errors import DataError
from .tables import Table

Write = Callable[[dict[str, Any]], object]

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)*|[.,]\d+)([eE][+-]?\d+)?%?")
_XLSX_ROWS, _XLSX_CHARS = 1_048_575, 32_767
_PARQUET_ROWS = 4096


def writer(path: Path, suffix: str, source: Table, added: dict[str, type]) -> AbstractContextManager[Write]:
    """Writes rows that have the columns of `source` and the `added` ones, in the format of `suffix`."""
    columns = [*source.columns, *added]
    formats: dict[str, Callable[[], AbstractContextManager[Write]]] = {
        ".csv": lambda: _delimited(path, columns, ","),
        ".tsv": lambda: _delimited(path, columns, "\t"),
        ".jsonl": lambda: _json(path, "", "\n", "\n"),
        ".json": lambda: _json(path, "[", ",\n", "]\n"),
        ".parquet": lambda: _parquet(path, source, added),
        ".xlsx": lambda: _workbook(path, source, columns),
    }
    if suffix.lower() not in formats:
        raise DataError(f"an output file's name must end in one of {', '.join(formats)}; got {suffix!r}")
    return formats[suffix.lower()]()


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value


def inert(value: Any) -> Any:
    """A CSV cell that a spreadsheet will not run: an apostrophe goes before text that starts as a formula does."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_risky and not _NUMBER.fullmatch(value.strip()) else value


@contextmanager
def _delimited(path: Path, columns: list[str], separator: str) -> Iterator[Write]:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        rows = csv.writer(file, delimiter=separator)
        rows.writerow(map(inert, columns))
        yield lambda row: rows.writerow([inert(_flat(row.get(name))) for name in columns])


@contextmanager
def _json(path: Path, opening: str, between: str, closing: str) -> Iterator[Write]:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(opening)
        lead = ""

        def write(row: dict[str, Any]) -> None:
            nonlocal lead
            file.write(lead + json.dumps(row, ensure_ascii=False, default=str))
            lead = between

        yield write
        file.write(closing if lead or opening else "")


@contextmanager
def _workbook(path: Path, source: Table, columns: list[str]) -> Iterator[Write]:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(source) > _XLSX_ROWS or any(len(str(v)) > _XLSX_CHARS for _, row in source for v in row.values()):
        raise DataError(f"xlsx holds {_XLSX_ROWS:,} rows and {_XLSX_CHARS:,} characters a cell; write another format")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, int | float) or getattr(value, "tzinfo", True) is None:
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(lambda bad: f"_x{ord(bad[0]):04X}_", str(_flat(value))))
        text.data_type = "s"
        return text

    sheet.append([cell(name) for name in columns])
    yield lambda row: sheet.append([cell(row.get(name)) for name in columns])
    book.save(path)


@contextmanager
def _parquet(path: Path, source: Table, added: dict[str, type]) -> Iterator[Write]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    kinds = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
    is_typed = source.path.suffix.lower() == ".parquet"
    fields = pq.read_schema(source.path) if is_typed else [(n, kinds[kind]) for n, kind in _kinds(source).items()]
    schema = pa.schema([*fields, *((name, kinds[kind]) for name, kind in added.items())])
    as_text = [] if is_typed else [field.name for field in schema if field.type == pa.string()]
    waiting: list[dict[str, Any]] = []
    with pq.ParquetWriter(path, schema) as file:

        def write(row: dict[str, Any]) -> None:
            waiting.append(row | {name: str(_flat(row[name])) for name in as_text if row.get(name) is not None})
            if len(waiting) == _PARQUET_ROWS:
                file.write_table(pa.Table.from_pylist(waiting, schema))
                waiting.clear()

        yield write
        file.write_table(pa.Table.from_pylist(waiting, schema))


def _kinds(source: Table) -> dict[str, type]:
    """Each column's one type; text where it has several."""
    seen = defaultdict(set)
    for _, row in source:
        for name, value in row.items():
            if value is not None:
                seen[name].add(str if isinstance(value, int) and abs(value) >= 2**53 else type(value))
    plain = {frozenset({bool}): bool, frozenset({int}): int, frozenset({float}): float, frozenset({int, float}): float}
    return {name: plain.get(frozenset(seen[name]), str) for name in source.columns}
