"""The errors that labelwright raises on purpose, and the argument checks that raise them."""

import importlib.util
from collections.abc import Collection
from typing import Any


class LabelwrightError(Exception):
    """An expected failure whose message names the cause."""


class DataError(LabelwrightError, ValueError):
    """Rows, labels or arguments that cannot be used as given."""


class SavedFileError(LabelwrightError, ValueError):
    """A saved classifier that is damaged, too new, or made for other labels."""


class RunFolderError(LabelwrightError):
    """A run folder that belongs to another run, is in use, or cannot be written."""


class BudgetError(LabelwrightError, ValueError):
    """A budget that cannot be honoured or cannot pay for any useful work."""


class ModelError(LabelwrightError):
    """A model that cannot be used: a bad key, no credit, an unknown name, a server that is down."""

    predictions: Any = None
    """From `predict_many`: the rows answered before the failure, with the rest marked as failed."""


class RowError(LabelwrightError):
    """One row that cannot be classified, though others can: too long, empty or filtered."""


class InputError(RowError, DataError):
    """A row whose inputs are not the ones that the classifier reads."""


class EmbedderError(LabelwrightError):
    """An embedder that cannot be had: not downloaded, not installed, or not the one that a saved file names."""


class MissingExtraError(LabelwrightError, ImportError):
    """An optional dependency is not installed."""


def require_extra(extra: str, *packages: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise MissingExtraError(
                f'{package} is not installed. In the labelwright checkout, run: pip install ".[{extra}]"'
            )


def check_count(name: str, value: int, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise DataError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    return value


def check_choice(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise DataError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
    return value
