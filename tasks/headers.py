"""Finding the header among a file's first records, and naming the columns."""

from collections.abc import Callable, Sequence
from typing import Any

from ..errors import DataError
from .labels import as_text, fold, short_list
from .sources import Source

HEADER_WITHIN = 100

Record = Sequence[Any]


def find_column(name: str, columns: Sequence[str], source: str) -> str:
    """The column that `name` means, whatever its case or spacing."""
    matches = [column for column in columns if column == name] or [c for c in columns if fold(c) == fold(name)]
    if not matches:
        raise DataError(f"{source} has no column {name!r}. Its columns are: {short_list(map(repr, columns), 30)}")
    if len(matches) > 1:
        raise DataError(f"{source} has {len(matches)} columns named {name!r}; rename all but one")
    return matches[0]


def width(record: Record) -> int:
    """The position of the last cell that holds anything."""
    return next((place for place in range(len(record), 0, -1) if as_text(record[place - 1]).strip()), 0)


def column_names(header: Record) -> list[str]:
    """A different name for each column up to the last heading, the blank and the repeated ones too."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header[: width(header)], 1):
        heading = as_text(cell).strip()
        name = heading or f"column {position}"
        while name in names:
            name += f" {position}"
        names[name] = None
    return list(names)


def find_header(
    records: Sequence[Record], source: Source, read_like: Callable[[int], Sequence[Record]] | None = None
) -> int | None:
    """The index of the first record that holds the wanted columns; None if all are empty.

    `read_like(index)` gives the records as they would be read under that header, where that differs.
    """
    names = [_names(record) for record in records]
    if not any(names):
        return None
    wanted = {fold(name) for name in source.wanted}
    found = [len(wanted & set(map(fold, record))) for record in names]
    index = max(range(len(names)), key=lambda i: (found[i], found[i] < len(wanted) and width(records[i])))
    around = read_like(index) if read_like else records
    # Two column names in one row are no accident, but one may be a word in the data.
    if found[index] == 1 and (above := _header_above(around, index)) is not None:
        raise DataError(
            f"{source.path} has no column {min(wanted - set(map(fold, names[above])))!r}. Its columns are: "
            f"{short_list(map(repr, _names(around[above])), 30)}. "
            f"If row {index + 1} is the header, remove the rows above it."
        )
    if not found[index] and not any(names[:index]) and _is_data(around, index):
        raise DataError(
            f"{source.path} has no column {source.wanted[0]!r}, and its header seems to be missing: row {index + 1} is "
            f"{short_list((repr(name[:40]) for name in names[index]), 30)}. Add --no-header and give the columns by "
            "position, such as --text 2 (in Python, header=False, text=2)."
        )
    for name in source.wanted:
        find_column(name, names[index], str(source.path))
    return index


def _names(record: Record) -> list[str]:
    return [as_text(cell) for cell in record if as_text(cell).strip()]


def _header_above(records: Sequence[Record], index: int) -> int | None:
    """An earlier record of the same table, which titles and notes are not: they are narrower, or stand apart."""
    widths = [width(record) for record in records]
    if index and not widths[index - 1] and any(widths[index + 1 : index + 2]):
        return None
    return next((earlier for earlier in range(index) if widths[earlier] >= widths[index]), None)


def _is_data(records: Sequence[Record], index: int) -> bool:
    """Whether one of the record's cells comes again in its column, as a label does and a heading does not."""
    first = list(records[index])
    return any(
        as_text(mine).strip() and mine == theirs
        for record in records[index + 1 :]
        if list(record) != first
        for mine, theirs in zip(first, record, strict=False)
    )
