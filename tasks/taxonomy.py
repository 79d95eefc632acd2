"""A file that lists the labels, with their descriptions and perhaps their parents."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..errors import DataError
from .labels import as_text, check_labels, fold, short_list, tidy_label
from .tables import Table

_NAMES = ("name", "label", "category", "class", "intent")
_DESCRIPTIONS = ("description", "definition", "meaning")
_PARENTS = ("parent",)


class Taxonomy(dict[str, str]):
    """Each label's description.

    Attributes:
        parents: The parent of each label that has one.
        renamed: The present name for each name that a label once had.
    """

    def __init__(
        self,
        descriptions: Mapping[str, str],
        parents: Mapping[str, str] | None = None,
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(descriptions)
        self.parents, self.renamed = dict(parents or {}), dict(renamed or {})


def read_labels(path: str | os.PathLike[str], *, encoding: str = "utf-8", sheet: str | None = None) -> Taxonomy:
    """The labels in a table with a column `name` (or `label`), and perhaps `description` and `parent`."""
    table = _table(path, encoding, sheet)
    name = _one_of(_NAMES, table.columns, path)
    description, parent = _one_of(_DESCRIPTIONS, table.columns, path), _one_of(_PARENTS, table.columns, path)
    if not description and (others := [column for column in table.columns if column not in (name, parent)]):
        raise DataError(
            f"{path} has no column 'description'. Rename one of {short_list(map(repr, others))}, or remove them."
        )
    entries: dict[str, tuple[str, str, str]] = {}
    spellings: dict[str, str] = {}
    for number, cells in table:
        label, meaning, above = (tidy_label(cells.get(column or "")) for column in (name, description, parent))
        if not label.strip("`"):  # a chat's code fence, pasted along with the table
            raise DataError(f"{path}, row {number}: there is no label name")
        if fold(label) == fold(as_text(name)) and fold(meaning) == fold(description or ""):
            continue  # the header again, as in files that were joined
        entry = label, meaning, above and spellings.setdefault(fold(above), above)
        if entries.setdefault(fold(label), entry)[1:] != entry[1:]:
            raise DataError(f"{path}, row {number}: {label!r} is listed twice, with another description or parent")
    check_labels(label for label, _, _ in entries.values())
    parents = {label: entries.get(fold(above), (above,))[0] for label, _, above in entries.values() if above}
    return Taxonomy({label: meaning for label, meaning, _ in entries.values()}, parents)


def _table(path: str | os.PathLike[str], encoding: str, sheet: str | None) -> Table:
    """The header is found by a column's name, so each usual name is tried in turn."""
    for name in _NAMES[:0:-1]:
        with suppress(DataError):
            return Table(path, [name], encoding, sheet=sheet)
    return Table(path, [_NAMES[0]], encoding, sheet=sheet)


def _one_of(usual: Sequence[str], columns: Sequence[str], path: str | os.PathLike[str]) -> str | None:
    found = [column for column in columns if fold(column) in usual]
    if len(found) > 1:
        raise DataError(
            f"{path}: {short_list(map(repr, found))} could each be the {usual[0]}; rename or remove all but one"
        )
    return next(iter(found), None)
