"""Reading CSV and TSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import Any

from ..errors import DataError
from .headers import HEADER_WITHIN, column_names, find_column, find_header, width
from .labels import short_list
from .sources import Reader, Row, Source

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


class Delimited(Reader):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        csv.field_size_limit(2**31 - 1)
        with source.text() as file:
            lines = list(islice(file, HEADER_WITHIN))
        self._start = self._first_line(lines)
        if self._start is None:
            return
        first = lines[self._start]
        self._separator = _separator(first) if source.has_header else _common_separator(lines)
        self._dialect: dict[str, Any] = {"delimiter": self._separator, "strict": True}
        self._dialect["skipinitialspace"] = self._pads_cells(first)
        self._width = len(_record([first], self._separator))
        may_be_unquoted = self._separator == "\t" or (self._separator == _NO_SEPARATOR and source.suffix != ".csv")
        if may_be_unquoted and not (source.has_header and '"' in first):
            self._choose_quoting()
        self._name_columns()

    def __iter__(self) -> Iterator[Row]:
        if self._start is None:
            return
        spilled = []
        for number, record in islice(self._records(), int(self.source.has_header), None):
            if not (filled := width(record)):
                continue
            if filled > self._most_cells:
                raise DataError(
                    f"{self.source.path}: row {number} has {filled} cells and the {self._top} has {len(self._names)}. "
                    "Put quotation marks around a text that contains the separator."
                )
            if filled > len(self._names):
                spilled.append(number)
            names = [*self._names, *(f"column {place}" for place in range(len(self._names) + 1, filled + 1))]
            yield number, dict(zip_longest(names, record[: len(names)]))
        if spilled:
            self.problems = [
                f"a text may be cut short, with the rest in columns that have no name: row {short_list(spilled)}"
            ]

    @property
    def _top(self) -> str:
        return "header" if self.source.has_header else "first row"

    def _first_line(self, lines: list[str]) -> int | None:
        if not self.source.has_header:
            return next((index for index, line in enumerate(lines) if line.strip()), None)
        separators = [_separator(line) for line in lines]
        records = [_record(lines[index:], separator) for index, separator in enumerate(separators)]
        return find_header(records, self.source, lambda index: [_record([each], separators[index]) for each in lines])

    def _name_columns(self) -> None:
        _, header = next(self._records())
        if not self.source.has_header:
            self._names, self._most_cells = [str(place) for place in range(1, len(header) + 1)], len(header)
            return
        self._names = column_names(header)
        self.headings = dict(zip(self._names, header, strict=False))
        places = [self._names.index(find_column(n, self._names, str(self.source.path))) for n in self.source.wanted]
        # A text that spills to the right moves the cells after it, so none of those may be one that is read.
        self._most_cells = len(header) if places[0] == max(places) else len(self._names)

    def _lines(self) -> Iterator[str]:
        with self.source.text() as file:
            yield from islice(file, self._start, None)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        number = self._start or 0
        try:
            for record in csv.reader(self._lines(), **self._dialect):
                number += 1
                yield number, record
        except csv.Error as error:
            raise DataError(
                f"{self.source.path}: a quotation mark after row {number} is not closed or not doubled ({error})"
            ) from None

    def _pads_cells(self, first: str) -> bool:
        """Whether a space after a separator is layout. Otherwise it is part of the user's cell."""
        headings = next(csv.reader([first], delimiter=self._separator))
        if self.source.has_header and any(heading.startswith(" ") for heading in headings[1:]):
            return True
        before_a_quoted_cell = re.compile(rf'{re.escape(self._separator)} +"[^"{_SEPARATORS}\r\n]')
        return self._separator != "\t" and any(map(before_a_quoted_cell.search, self._lines()))

    def _choose_quoting(self) -> None:
        """Spreadsheets quote TSV cells as in CSV. Most other programs do not, so their quotation marks are text."""
        try:
            merged = self._merged_rows()
        except csv.Error:
            if all(self._cells_in(line) == self._width for line in self._lines() if line.strip()):
                self._dialect["quoting"] = csv.QUOTE_NONE
            return
        if merged and self._width > 1:
            raise DataError(
                f"{self.source.path}: the quotation mark that opens a cell in row {merged[0]} closes only in what "
                "looks like another cell or row. Remove the mark, or save the file as CSV or xlsx."
            )
        if merged:
            self.problems = [f"quotation marks join several lines into one text: row {short_list(merged)}"]

    def _merged_rows(self) -> list[int]:
        """The rows in which quotation marks hold together lines or cells that would be whole rows without them."""
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for line in self._lines():
                taken.append(line)
                yield line

        merged = []
        for number, record in enumerate(csv.reader(lines(), **self._dialect), (self._start or 0) + 1):
            are_whole = min(self._cells_in(taken[0]), self._cells_in(taken[-1])) >= self._width
            if record and are_whole and (len(taken) > 1 or len(record) < self._width):
                merged.append(number)
            taken.clear()
        return merged

    def _cells_in(self, line: str) -> int:
        return line.count(self._separator) + 1


def _record(lines: Iterable[str], separator: str) -> list[str]:
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])


def _separator(header: str) -> str:
    """Only the header is sniffed, because free text below it misleads the sniffer."""
    if "\t" in header.strip() and '"' not in header:
        return "\t"
    try:
        separator = csv.Sniffer().sniff(header[:2000].strip("\r\n"), delimiters=_SEPARATORS).delimiter
    except csv.Error:
        return _NO_SEPARATOR
    return separator if separator in _SEPARATORS else _NO_SEPARATOR


def _common_separator(lines: list[str]) -> str:
    """For a file with no header: the separator that gives every row the same number of cells, the rarest in prose."""
    filled = [line for line in lines if line.strip()]
    if all("\t" in line for line in filled):
        return "\t"
    for separator in "\t|;,":
        counts = [len(record) for record in csv.reader(filled, delimiter=separator, skipinitialspace=True)]
        if len(lines) == HEADER_WITHIN:
            counts = counts[:-1] or counts  # the last may be cut short
        if len(set(counts)) == 1 and counts[0] > 1:
            return separator
    return _NO_SEPARATOR
