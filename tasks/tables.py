"""Reading a table row by row, from any supported file type."""

import csv
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import DataError
from .labels import as_text, fold, some

Row = tuple[int, dict[str, Any]]
"""A row's number, as a spreadsheet or editor shows it, and its cells."""

_HEADER_WITHIN = 100
_NO_SEPARATOR = "\x1f"


class Table:
    """A file that holds the `wanted` columns. Iterating reads it afresh, in constant memory except for `.json`."""

    def __init__(self, path: str | os.PathLike[str], wanted: Sequence[str], encoding: str = "utf-8") -> None:
        self.path = Path(path)
        self._wanted = wanted
        self._encoding = "utf-8-sig" if encoding.lower().replace("-", "") == "utf8" else encoding
        readers: dict[str, Callable[[], Iterator[Row]]] = {
            ".csv": self._delimited,
            ".tsv": self._delimited,
            ".txt": self._delimited,
            ".jsonl": self._json_lines,
            ".ndjson": self._json_lines,
            ".json": self._json,
            ".parquet": self._parquet,
            ".xlsx": self._workbook,
        }
        if self.path.suffix.lower() not in readers:
            raise DataError(f"{self.path}: the file name must end in one of {', '.join(readers)}")
        self._read = readers[self.path.suffix.lower()]
        # One pass now finds every column and every fault in the file, before anything is paid for.
        self._columns: dict[str, None] = {}
        self._length = 0
        for _, cells in self:
            self._length += 1
            self._columns.update(dict.fromkeys(cells))
        self.columns = list(self._columns)
        if not self._length:
            raise DataError(f"{self.path} has no rows")
        for name in wanted:
            find_column(name, self.columns, str(self.path))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Row]:
        try:
            yield from self._read()
        except UnicodeError:
            raise DataError(
                f"{self.path} is not {self._encoding.removesuffix('-sig').upper()} text. Name its encoding with "
                "--encoding (encoding= in Python), such as cp1252 or utf-16."
            ) from None
        except DataError:
            raise
        except (OSError, ValueError, LookupError, zipfile.BadZipFile) as error:
            raise DataError(f"cannot read {self.path}: {getattr(error, 'strerror', None) or error}") from None

    def _delimited(self) -> Iterator[Row]:
        csv.field_size_limit(2**31 - 1)
        with self.path.open(encoding=self._encoding, newline="") as file:
            lines = [(line, _sniff(line)) for line in islice(file, _HEADER_WITHIN)]
            start = self._header([next(csv.reader([line], **dialect), []) for line, dialect in lines])
            if start is None:
                return
            file.seek(0)
            number = start
            try:
                records = csv.reader(islice(file, start, None), strict=True, **lines[start][1])
                for number, cells in self._under_header(records, start):
                    yield number, cells
            except csv.Error as error:
                raise DataError(
                    f"{self.path}: a quotation mark after row {number} is not closed or not doubled ({error})"
                ) from None

    def _workbook(self) -> Iterator[Row]:
        import openpyxl

        book = openpyxl.load_workbook(self.path, read_only=True, data_only=True)
        try:
            problems = []
            for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
                sheet.reset_dimensions()  # some writers record a wrong size
                try:
                    start = self._header(list(islice(sheet.values, _HEADER_WITHIN)))
                except DataError as problem:
                    problems.append(problem)
                    continue
                if start is not None:
                    yield from self._under_header(islice(sheet.values, start, None), start, ragged=True)
                    return
            if problems:
                raise problems[0]
        finally:
            book.close()

    def _header(self, records: Sequence[Sequence[Any]]) -> int | None:
        """The index of the first record that holds the wanted columns; None if all are empty."""
        names = [[as_text(cell) for cell in record if as_text(cell).strip()] for record in records]
        if not any(names):
            return None
        wanted = {fold(name) for name in self._wanted}
        found = [len(wanted & set(map(fold, record))) for record in names]
        index = max(range(len(names)), key=lambda i: (found[i], found[i] < len(wanted) and len(names[i])))
        for name in self._wanted:
            find_column(name, names[index], str(self.path))
        return index

    def _under_header(self, records: Iterable[Sequence[Any]], start: int, ragged: bool = False) -> Iterator[Row]:
        records = iter(records)
        header = [as_text(cell).strip() for cell in next(records)]
        while not header[-1]:
            header.pop()
        columns: list[str] = []
        for position, name in enumerate(header, 1):
            columns.append(name if name and name not in columns else f"{name or 'column'} {position}")
        for number, record in enumerate(records, start + 2):
            filled = [position for position, cell in enumerate(record, 1) if as_text(cell).strip()]
            if not filled or [as_text(cell).strip() for cell in record] == header:
                continue
            if filled[-1] > len(columns) and not ragged:
                raise DataError(
                    f"{self.path}: row {number} has {filled[-1]} cells and the header has {len(columns)}. "
                    "Put quotation marks around a text that contains the separator."
                )
            columns += [f"column {position}" for position in range(len(columns) + 1, filled[-1] + 1)]
            yield number, {name: record[i] if i < len(record) else None for i, name in enumerate(columns)}

    def _json_lines(self) -> Iterator[Row]:
        with self.path.open(encoding=self._encoding) as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    try:
                        yield self._object(number, json.loads(line))
                    except json.JSONDecodeError as error:
                        raise DataError(f"{self.path}: line {number} is not JSON ({error.msg})") from None

    def _json(self) -> Iterator[Row]:
        records = json.loads(self.path.read_text(self._encoding))
        if isinstance(records, dict):
            lists = [value for value in records.values() if isinstance(value, list)]
            records = lists[0] if len(lists) == 1 else records
        if not isinstance(records, list):
            raise DataError(f"{self.path} must hold a list of objects, one a row")
        for number, record in enumerate(records, 1):
            yield self._object(number, record)

    def _object(self, number: int, record: Any) -> Row:
        if not isinstance(record, dict):
            raise DataError(f"{self.path}: row {number} must be an object with a value for each column")
        return number, record

    def _parquet(self) -> Iterator[Row]:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(self.path) as file:
            yield from enumerate((row for batch in file.iter_batches(1024) for row in batch.to_pylist()), 1)


def _sniff(line: str) -> dict[str, Any]:
    """A line's separator. Only the header is sniffed, because free text below it misleads the sniffer."""
    try:
        separator = csv.Sniffer().sniff(line[:2000].strip("\r\n"), delimiters=",;\t|").delimiter
    except csv.Error:
        separator = _NO_SEPARATOR
    return {"delimiter": separator if separator in ",;\t|" else _NO_SEPARATOR, "skipinitialspace": True}


def find_column(name: str, columns: Sequence[str], source: str) -> str:
    """The column that `name` means, whatever its case or spacing."""
    matches = [column for column in columns if column == name] or [c for c in columns if fold(c) == fold(name)]
    if not matches:
        raise DataError(f"{source} has no column {name!r}. Its columns are: {some(map(repr, columns), 30)}")
    if len(matches) > 1:
        raise DataError(f"{source} has {len(matches)} columns named {name!r}; rename all but one")
    return matches[0]
