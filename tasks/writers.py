"""Writing a table row by row, so that users' cells come through unchanged and their text stays text."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from ..errors import DataError
from .parquet_writers import extended_parquet, new_parquet
from .records import Parquet
from .sources import Write, flat
from .tables import Table
from .workbook_writers import extended_workbook, new_workbook
from .workbooks import Workbook

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)*|[.,]\d+)([eE][+-]?\d+)?%?")


def writer(
    path: Path, suffix: str, source: Table, added: Mapping[str, type], is_whole: bool = True
) -> AbstractContextManager[Write]:
    """Writes rows of `source`, in their order and with the `added` columns, in the format of `suffix`.

    Only if it `is_whole` does each row of a workbook stay where its formulas expect it.
    """
    formats: dict[str, Callable[[], AbstractContextManager[Write]]] = {
        ".csv": lambda: _delimited(path, source, list(added), ","),
        ".tsv": lambda: _delimited(path, source, list(added), "\t"),
        ".jsonl": lambda: _json(path, "", "\n", "\n"),
        ".json": lambda: _json(path, "[", ",\n", "]\n"),
        ".parquet": lambda: _parquet(path, source, added),
        ".xlsx": lambda: _workbook(path, source, list(added), is_whole),
    }
    if suffix.lower() not in formats:
        raise DataError(f"an output file's name must end in one of {', '.join(formats)}; got {suffix!r}")
    return formats[suffix.lower()]()


def inert(value: Any) -> Any:
    """A CSV cell that a spreadsheet will not run: an apostrophe goes before text that starts as a formula does."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_risky and not _NUMBER.fullmatch(value.strip()) else value


@contextmanager
def _delimited(path: Path, source: Table, added: Sequence[str], separator: str) -> Iterator[Write]:
    encoding, columns = "utf-8-sig" if source.needs_byte_order_mark else "utf-8", [*source.columns, *added]
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        rows = csv.writer(file, delimiter=separator)
        rows.writerow(map(inert, [*source.headings, *added]))
        yield lambda _, row: rows.writerow([inert(flat(row.get(name))) for name in columns])


@contextmanager
def _json(path: Path, opening: str, between: str, closing: str) -> Iterator[Write]:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(opening)
        lead = ""

        def write(_: int, row: dict[str, Any]) -> None:
            nonlocal lead
            file.write(lead + json.dumps(row, ensure_ascii=False, default=str))
            lead = between

        yield write
        file.write(closing if lead or opening else "")


def _parquet(path: Path, source: Table, added: Mapping[str, type]) -> AbstractContextManager[Write]:
    if isinstance(source.reader, Parquet):
        return extended_parquet(path, source.reader, added)
    return new_parquet(path, source, added)


def _workbook(path: Path, source: Table, added: Sequence[str], is_whole: bool) -> AbstractContextManager[Write]:
    if isinstance(source.reader, Workbook) and source.reader.header_row and is_whole:
        return extended_workbook(path, source.reader, added)
    return new_workbook(path, source, added, other_sheets=True)
