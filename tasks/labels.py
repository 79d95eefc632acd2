"""When two spellings are one label, and how large a label set or a text may be."""

import unicodedata
from collections.abc import Iterable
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
    if isinstance(value, float):
        return "" if value != value else str(int(value)) if value.is_integer() else str(value)
    return "" if value is None else str(value)


def tidy_label(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", as_text(value)).split())


def check_labels(labels: Iterable[Any]) -> tuple[str, ...]:
    """The labels as tidy strings, if they are enough, not too many, and all different."""
    if isinstance(labels, str):
        raise DataError(f"labels must be a list of labels, got the single string {labels!r}")
    names = tuple(tidy_label(label) for label in labels)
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


def some(items: Iterable[Any], most: int = 10) -> str:
    """A list for a message, cut short if it is long."""
    shown = [str(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
