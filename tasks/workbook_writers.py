"""Writing xlsx: a copy of the user's workbook with columns added, or a new one from values."""

import json
import math
import re
import shutil
import tempfile
import xml.sax
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.sax.saxutils import XMLGenerator

from ..errors import DataError
from .sheets import RIGHT_LABEL
from .sources import Write, flat
from .tables import Table
from .targets import NO_LABELS
from .workbooks import Workbook

_MOST_ROWS, _MOST_CHARS = 1_048_575, 32_767
_ROUNDED_FROM = 10**15  # a spreadsheet keeps 15 digits of a number
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _escaped(text: str) -> str:
    return _NOT_XML.sub(lambda bad: f"_x{ord(bad[0]):04X}_", text)


class DropDown(NamedTuple):
    """The choices for a sheet's right label. With `multi_label` a cell may also be typed, as `a; b`."""

    labels: Sequence[str]
    multi_label: bool = False


@contextmanager
def new_workbook(
    path: Path, source: Table, added: Sequence[str], other_sheets: bool, drop_down: DropDown | None = None
) -> Iterator[Write]:
    """Values only. With `other_sheets`, those of an xlsx source are copied too."""
    import openpyxl

    if len(source) > _MOST_ROWS or any(len(str(v)) > _MOST_CHARS for _, row in source for v in row.values()):
        raise DataError(f"xlsx holds {_MOST_ROWS:,} rows and {_MOST_CHARS:,} characters a cell; write another format")
    book, reader = openpyxl.Workbook(write_only=True), source.reader
    sheet = book.create_sheet(reader.sheet if isinstance(reader, Workbook) else None)
    columns = [*source.columns, *added]
    if drop_down:
        _lay_out(book, sheet, columns, source.source.wanted, drop_down)
    _append(sheet, [*source.headings, *added])
    try:
        yield lambda _, row: _append(sheet, [row.get(name) for name in columns])
    finally:
        sheet.close()
    if other_sheets and isinstance(reader, Workbook):
        for index, (name, state) in enumerate(reader.sheets.items()):
            if name != reader.sheet:
                copy = book.create_sheet(name, index)
                copy.sheet_state = state
                for record in reader.records(name):
                    _append(copy, record)
    book.save(path)


def _lay_out(book: Any, sheet: Any, columns: list[str], texts: Sequence[str], drop_down: DropDown) -> None:
    """The choices stand on a hidden sheet, since a list within the rule may hold no comma and only 255 characters."""
    from openpyxl.utils.cell import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    choices = [*drop_down.labels, *([NO_LABELS] if drop_down.multi_label else [])]
    hidden = book.create_sheet("labelwright labels")
    hidden.sheet_state = "hidden"
    for choice in choices:
        _append(hidden, [choice])
    for place, name in enumerate(columns, 1):
        sheet.column_dimensions[get_column_letter(place)].width = 70 if name in texts else 22
    letter = get_column_letter(columns.index(RIGHT_LABEL) + 1)
    sheet.column_dimensions[letter].number_format = "@"  # or a label such as 007 or 1-2 would be turned into a number
    sheet.freeze_panes = "A2"
    source = f"'{hidden.title}'!$A$1:$A${len(choices)}"
    cells = f"{letter}2:{letter}{_MOST_ROWS + 1}"
    sheet.data_validations.append(
        DataValidation("list", source, allow_blank=True, showErrorMessage=not drop_down.multi_label, sqref=cells)
    )


def _append(sheet: Any, values: Sequence[Any]) -> None:
    from openpyxl.cell.cell import WriteOnlyCell

    def cell(value: Any) -> Any:
        if _is_kept_as_it_is(value):
            return value
        text = WriteOnlyCell(sheet, _escaped(str(flat(value))))
        text.data_type = "s"
        return text

    sheet.append([cell(value) for value in values])


def _is_kept_as_it_is(value: Any) -> bool:
    if isinstance(value, int):
        return abs(value) < _ROUNDED_FROM
    if isinstance(value, float):
        return not math.isinf(value)
    return value is None or getattr(value, "tzinfo", True) is None


@contextmanager
def extended_workbook(path: Path, reader: Workbook, added: Sequence[str]) -> Iterator[Write]:
    """The source's own archive, with cells added to one sheet's XML.

    Loading and saving it with openpyxl would hold it all in memory, and lose charts and every formula's stored value.
    """
    with tempfile.TemporaryFile("w+", dir=path.parent) as waiting:
        print(json.dumps([reader.header_row, added]), file=waiting)
        yield lambda number, row: print(json.dumps([number, [row[name] for name in added]]), file=waiting)
        waiting.seek(0)
        with zipfile.ZipFile(reader.source.path) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                with old.open(name) as before, new.open(name, "w") as after:
                    if name == reader.part:
                        xml.sax.parse(before, _CellAdder(after, map(json.loads, waiting), reader.last_column))
                    else:
                        shutil.copyfileobj(before, after)


class _CellAdder(XMLGenerator):
    """Copies a sheet's XML. Each of `additions` is a row's number and the values that go after `last_column`."""

    def __init__(self, out: IO[bytes], additions: Iterator[Any], last_column: int) -> None:
        super().__init__(out, "utf-8", short_empty_elements=True)
        self._additions, self._last_column = additions, last_column
        self._next = next(additions)
        self._row = self._column = self._dropped_depth = 0

    def startElement(self, name: str, attrs: Any) -> None:
        from openpyxl.utils.cell import coordinate_to_tuple

        tag, attrs = name.rpartition(":")[2], dict(attrs)
        if tag == "row":
            self._row, self._column = int(float(attrs.get("r", self._row + 1))), 0
            attrs.pop("spans", None)
        elif tag == "c":
            self._column = coordinate_to_tuple(attrs["r"])[1] if "r" in attrs else self._column + 1
        # Cells after the last column are empty ones with a style. The recorded size, which is optional, would be wrong.
        is_in_the_way = tag == "c" and self._row == self._next[0] and self._column > self._last_column
        if self._dropped_depth or is_in_the_way or tag == "dimension":
            self._dropped_depth += 1
        else:
            super().startElement(name, attrs)

    def endElement(self, name: str) -> None:
        if self._dropped_depth:
            self._dropped_depth -= 1
            return
        if name.rpartition(":")[2] == "row" and self._row == self._next[0]:
            for column, value in enumerate(self._next[1], self._last_column + 1):
                if value is not None:
                    self._add(name.removesuffix("row"), column, value)
            self._next = next(self._additions, (None, []))
        super().endElement(name)

    def characters(self, content: str) -> None:
        if content == "\r":
            super().ignorableWhitespace("&#13;")  # written as it is; a bare one would be read as a line feed
        elif not self._dropped_depth:
            super().characters(content)

    def _add(self, prefix: str, column: int, value: str | bool | float) -> None:
        from openpyxl.utils.cell import get_column_letter

        inner: list[tuple[str, Any]]
        elements: list[tuple[str, Any]]
        if isinstance(value, str):
            kind, inner, text = "inlineStr", [("is", {}), ("t", {"xml:space": "preserve"})], _escaped(value)
        elif isinstance(value, bool):
            kind, inner, text = "b", [("v", {})], str(int(value))
        else:
            kind, inner, text = "n", [("v", {})], repr(value)
        elements = [("c", {"r": f"{get_column_letter(column)}{self._row}", "t": kind}), *inner]
        for tag, attrs in elements:
            super().startElement(prefix + tag, attrs)
        super().characters(text[:_MOST_CHARS])
        for tag, _ in reversed(elements):
            super().endElement(prefix + tag)
