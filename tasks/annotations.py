"""Finding a row's labels in the shapes that annotation tools and exports give them."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

from ..errors import DataError
from .labels import as_text, fold, tidy_label
from .targets import NO_LABELS

_CHOSEN_FROM = 0.5
_LONGEST_LIST = 20_000
_LIST_SEPARATOR, _SURE_SEPARATOR = re.compile(r"[,;|]"), re.compile(r"[;|\r\n]")
_ON = {"1", "true", "yes", "y", "x", "\u2713"}
_OFF = {"", "0", "false", "no", "n", "-"}


def with_wanted(record: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
    """A JSON row, with any wanted column that it lacks taken from where Label Studio or spaCy keeps it."""
    is_label_studio = isinstance(record.get("data"), dict)
    if not is_label_studio and "cats" not in record:
        return record
    nested = {fold(name): value for name, value in record["data"].items()} if is_label_studio else {}
    if "cats" in record:
        nested["label"] = record["cats"]
    elif isinstance(record.get("annotations"), list):
        # What the annotators chose outranks a label that was imported with the text.
        nested["label"] = _choices(record["annotations"]) or nested.get("label")
    missing = {fold(name) for name in wanted} - set(map(fold, record))
    return record | {name: nested[fold(name)] for name in wanted if fold(name) in missing & nested.keys()}


def _choices(annotations: list[Any]) -> list[Any]:
    chosen = []
    for annotation in annotations:
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                for result in results:
                    match result:
                        case {"value": {"choices": list(choices)}}:
                            chosen += choices
    return chosen


def labels_in(cell: Any) -> list[str]:
    """The different labels of a cell that holds one, a list (perhaps written out as text), or a score for each."""
    if isinstance(cell, str) and _is_written_list(cell):
        try:
            cell = ast.literal_eval(cell.strip())
        except (ValueError, SyntaxError, TypeError):
            return [tidy_label(cell)]
    if isinstance(cell, Mapping):
        if not all(isinstance(score, int | float | None) for score in cell.values()):
            raise DataError(f"a row must have one label, or a score for each, got {str(cell)[:60]}")
        cell = [name for name, score in cell.items() if (score or 0) >= _CHOSEN_FROM]
    values = list(cell) if _is_list(cell) else [cell]
    if any(map(_is_list, values)):
        raise DataError(f"a list of labels must hold names, got {str(cell)[:60]}")
    return list({fold(name): name for name in map(tidy_label, values) if name}.values())


def _is_written_list(cell: str) -> bool:
    return cell.lstrip().startswith(("['", '["', "[]")) and len(cell) <= _LONGEST_LIST


def label_lists(cells: Sequence[Any], known: Iterable[str] = ()) -> list[list[str]]:
    """The labels in each cell of a column whose rows may have several, or none. A known label is never split.

    A comma separates labels in a column that has no other separator, or else between two that also stand alone.
    """
    names = set(map(fold, known))
    is_joined = [isinstance(cell, str) and not _is_written_list(cell) for cell in cells]
    pieces = [
        (_parts(cell, _SURE_SEPARATOR, names) if joined else labels_in(cell))
        for cell, joined in zip(cells, is_joined, strict=True)
    ]
    has_no_other = not any(joined and len(own) > 1 for own, joined in zip(pieces, is_joined, strict=True))
    alone = names | {fold(piece) for own in pieces for piece in own}
    lists = []
    for own, joined in zip(pieces, is_joined, strict=True):
        labels = []
        for piece in own:
            parts = _parts(piece, _LIST_SEPARATOR, names) if joined else [piece]
            labels += parts if has_no_other or alone.issuperset(map(fold, parts)) else [piece]
        lists.append([label for label in labels_in(labels) if fold(label) != NO_LABELS])
    return lists


def _parts(text: str, separator: re.Pattern[str], known: Collection[str]) -> list[str]:
    return labels_in([text] if fold(text) in known else separator.split(text))


def ticked(cells: Mapping[str, Any], columns: Sequence[str]) -> list[str]:
    """The names of the one-hot columns that are set."""
    marks = {column: _mark(cells.get(column)) for column in columns}
    for column, mark in marks.items():
        if mark not in _ON and mark not in _OFF:
            raise DataError(
                f"the label column {column!r} must hold 1 or 0, yes or no, or x or nothing; got {mark[:60]!r}"
            )
    return [tidy_label(column) for column, mark in marks.items() if mark in _ON]


def _mark(cell: Any) -> str:
    with suppress(ValueError):
        return f"{float(as_text(cell)):g}"
    return fold(as_text(cell))


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Enum)


def joined_labels(labels: Collection[str]) -> list[str]:
    """The labels that look like lists: each part is a label too, or the same parts come in another order."""
    alone = set(map(fold, labels))
    parts = {label: tuple(filter(None, map(fold, _LIST_SEPARATOR.split(label)))) for label in labels}
    orders: dict[frozenset[str], set[tuple[str, ...]]] = {}
    for each in parts.values():
        orders.setdefault(frozenset(each), set()).add(each)
    return [
        label
        for label, each in parts.items()
        if len(each) > 1 and (alone.issuperset(each) or len(orders[frozenset(each)]) > 1)
    ]
