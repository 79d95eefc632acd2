"""When two spellings are one label, and how large a label set or a text may be."""

import unicodedata
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from ..errors import DataError

MAX_LABELS = 5_000
MAX_LABEL_CHARS = 500
MAX_TEXT_CHARS = 1_000_000


def fold(text: str) -> str:
    """The form in which labels, column names and texts are compared: no case, stray spaces or Unicode variants."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def as_text(value: Any) -> str:
    """A cell as its writer typed it: the number 1 is "1" even where a file stored 1.0, and no value is ""."""
    if isinstance(value, Enum):
        return as_text(value.value)
    if isinstance(value, float):
        return "" if value != value else str(int(value)) if value.is_integer() else str(value)
    return "" if value is None else str(value)


def tidy_label(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", as_text(value)).split())


def label_entries(labels: Any) -> list[tuple[str, str]]:
    """Each label's tidy name and its definition ("" for none), from names, an Enum or a mapping to definitions.

    Pass the names to `check_labels` once the list is whole.
    """
    entries = list(labels.items()) if isinstance(labels, Mapping) else [(name, "") for name in _listed(labels)]
    for name, _ in entries:
        if isinstance(name, Iterable) and not isinstance(name, str | Enum):
            raise DataError(
                f"a label must be one name, got {str(name)[:60]}. Give definitions as a dict of name to definition."
            )
    return [(tidy_label(name), " ".join(as_text(meaning).split())) for name, meaning in entries]


def _listed(labels: Any) -> list[Any]:
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise DataError(f"labels must be a list of labels, not a single string or value; got {labels!r}")
    if isinstance(labels, type):  # an Enum, whose members may have any name, `columns` too
        return list(labels)
    if hasattr(labels, "columns"):
        raise DataError(
            "labels must be a list of labels, got a DataFrame. Pass its column of names, frame['name'], "
            "or dict(zip(frame['name'], frame['description']))."
        )
    if hasattr(labels, "iloc"):
        return _series_values(labels)
    # A set's order changes from process to process, and the prompt would change with it.
    return sorted(labels, key=tidy_label) if isinstance(labels, set | frozenset) else list(labels)


def _series_values(series: Any) -> list[Any]:
    if series.index.dtype.kind not in "iu" or series.name in ("count", "proportion"):
        raise DataError(
            "the labels of this Series could be its index or its values. Pass list(series.index), list(series), "
            "or series.to_dict() for names with definitions."
        )
    if series.isna().any():
        raise DataError("the Series of labels has missing values; drop them with .dropna()")
    return list(series)


def check_labels(labels: Iterable[Any]) -> tuple[str, ...]:
    """The labels as tidy strings, if they are enough, not too many, and all different."""
    names = tuple(name for name, _ in label_entries(labels))
    if len(names) < 2:
        raise DataError(f"a classifier needs at least 2 labels, got {list(names)}")
    if len(names) > MAX_LABELS:
        raise DataError(f"there are {len(names):,} labels and the limit is {MAX_LABELS:,}; is this the label column?")
    seen: dict[str, str] = {}
    for name in names:
        if not 0 < len(name) <= MAX_LABEL_CHARS:
            raise DataError(f"a label must have 1 to {MAX_LABEL_CHARS} characters, got {name[:60]!r}")
        if fold(name) in seen:
            raise DataError(f"the labels {seen[fold(name)]!r} and {name!r} are the same label")
        seen[fold(name)] = name
    return names


def short_list(items: Iterable[Any], most: int = 10) -> str:
    """A list for a message, cut short if it is long."""
    shown = [str(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
