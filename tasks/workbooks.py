"""Reading xlsx."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import islice, zip_longest
from typing import Any

from ..errors import DataError
from .headers import HEADER_WITHIN, column_names, find_column, find_header, width
from .labels import as_text, fold, short_list
from .sources import Reader, Row, Source

# How xlsx stores a control character, such as the carriage return of a Windows line end.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")
_DIGIT_PATTERN = re.compile(r"0[0\- ]*0")


class Uncomputed(str):
    """A formula that no spreadsheet has worked out, so that the file holds no value for it."""


class Workbook(Reader):
    """The rows of one sheet.

    Attributes:
        sheets: The name of every sheet, and whether it is visible.
        sheet: The name of the one that is read.
        part: Where that sheet is in the file's archive.
        header_row: The number of its header; 0 if it has none.
        last_column: The last in which any of its rows holds anything, known after one pass.
    """

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        with closing(self._open(data_only=True)) as book:
            self.sheets = {sheet.title: sheet.sheet_state for sheet in book.worksheets}
            self.sheet, self.header_row = self._choose(book)
            self.part: str = book[self.sheet]._worksheet_path
        self.last_column = 0

    def __iter__(self) -> Iterator[Row]:
        records = enumerate(self.records(self.sheet), 1)
        names: list[str] = []
        if self.header_row:
            _, header = next(islice(records, self.header_row - 1, None))
            names = column_names(header)
            self.headings = dict(zip(names, map(as_text, header), strict=False))
        lead = "column " if self.header_row else ""
        for number, record in records:
            held = [place for place, cell in enumerate(record, 1) if cell is not None]
            self.last_column = max(self.last_column, len(names), *held)
            if filled := width(record):
                names += [f"{lead}{place}" for place in range(len(names) + 1, filled + 1)]
                cells = dict(zip_longest(names, record[: len(names)]))
                if any(isinstance(cell, Uncomputed) for cell in record):
                    self._check_computed(number, cells)
                yield number, cells

    def records(self, sheet: str) -> Iterator[list[Any]]:
        """Every row of a sheet, from its first."""
        from openpyxl.cell.read_only import EMPTY_CELL

        with ExitStack() as books:
            rows = _rows(books.enter_context(closing(self._open(data_only=True)))[sheet])
            formulas = None  # openpyxl gives values or formulas, so these take a second reading, begun when needed
            for number, row in enumerate(rows):
                record = [_value(cell) for cell in row]
                gaps = [place for place, cell in enumerate(row) if record[place] is None and cell is not EMPTY_CELL]
                if gaps:
                    formulas = formulas or enumerate(_rows(books.enter_context(closing(self._open(False)))[sheet]))
                    typed = next(cells for index, cells in formulas if index == number)
                    for place in gaps:
                        if formula := typed[place].value:
                            record[place] = Uncomputed(getattr(formula, "text", formula))
                yield record

    def _open(self, data_only: bool) -> Any:
        import openpyxl

        return openpyxl.load_workbook(self.source.path, read_only=True, data_only=data_only)

    def _choose(self, book: Any) -> tuple[str, int]:
        sheets = sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
        if (name := self.source.sheet) is not None:
            sheets = [sheet for sheet in sheets if fold(sheet.title) == fold(name)]
            if not sheets:
                raise DataError(
                    f"{self.source.path} has no sheet {name!r}. Its sheets are: {short_list(self.sheets, 30)}"
                )
        fitting: list[tuple[str, int]] = []
        errors = []
        for sheet in sheets:
            if fitting and sheet.sheet_state != "visible":
                break
            records = [[cell.value for cell in row] for row in islice(_rows(sheet), HEADER_WITHIN)]
            try:
                if not self.source.has_header and any(map(width, records)):
                    fitting.append((sheet.title, 0))
                elif (index := find_header(records, self.source)) is not None:
                    fitting.append((sheet.title, index + 1))
            except DataError as error:
                errors.append(error)
        if not fitting:
            raise errors[0] if errors else DataError(f"{self.source.path} has no rows")
        if others := [repr(title) for title, _ in fitting[1:]]:
            self.problems = [
                f"only the sheet {fitting[0][0]!r} is read, and not {short_list(others)}; choose with --sheet (sheet=)"
            ]
        return fitting[0]

    def _check_computed(self, number: int, cells: dict[str, Any]) -> None:
        for name in self.source.wanted:
            if isinstance(cells[find_column(name, list(cells), str(self.source.path))], Uncomputed):
                raise DataError(
                    f"{self.source.path}, row {number}: {name!r} is a formula with no stored value. "
                    "Open the file in a spreadsheet and save it."
                )


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some writers record a wrong size
    return iter(sheet.rows)


def _value(cell: Any) -> Any:
    """A cell's value. A number whose format pads it with zeros is a code, such as 00501, and is read as it is shown."""
    value = cell.value
    if value is None and cell.data_type == "str":  # a formula that gave an empty text
        return ""
    if isinstance(value, str):
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
    if type(value) in (int, float) and (digits := as_text(value)).isdigit():
        pattern = cell.number_format.replace("\\", "")
        if _DIGIT_PATTERN.fullmatch(pattern) and len(digits) <= pattern.count("0"):
            return pattern.replace("0", "{}").format(*digits.zfill(pattern.count("0")))
    return value
