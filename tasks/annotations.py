"""Finding a row's labels in the shapes that annotation tools and exports give them."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any

from ..errors import DataError
from .labels import MAX_LABEL_CHARS, fold, tidy_label

_CHOSEN_FROM = 0.5
_LIST_SEPARATOR = re.compile(r"[,;|]")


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
    if isinstance(cell, str) and cell.lstrip().startswith(("['", '["', "[]")) and len(cell) <= MAX_LABEL_CHARS:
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
