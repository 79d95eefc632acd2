"""Turn a few labelled rows into a cheap, accurate LLM text classifier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import LabelwrightError
    from .lms.budget import Budget
    from .lms.ledger import Ledger
    from .lms.local import local_lm
    from .lms.prices import with_limits, with_price
    from .modules.classifier import Classifier
    from .modules.evaluation import evaluate
    from .modules.loading import load
    from .modules.router import Router
    from .studies.auditing import audit
    from .studies.compare import compare
    from .studies.diffing import diff
    from .studies.suggesting import suggest
    from .tasks.task import Task
    from .tasks.taxonomy import read_labels

__all__ = [
    "Budget",
    "Classifier",
    "LabelwrightError",
    "Ledger",
    "Router",
    "Task",
    "audit",
    "compare",
    "diff",
    "evaluate",
    "load",
    "local_lm",
    "read_labels",
    "suggest",
    "with_limits",
    "with_price",
]

# Imported on first use, so that a service that only loads a classifier starts quickly.
_HOMES = {
    "Budget": "lms.budget",
    "Classifier": "modules.classifier",
    "LabelwrightError": "errors",
    "Ledger": "lms.ledger",
    "Router": "modules.router",
    "Task": "tasks.task",
    "audit": "studies.auditing",
    "compare": "studies.compare",
    "diff": "studies.diffing",
    "evaluate": "modules.evaluation",
    "load": "modules.loading",
    "local_lm": "lms.local",
    "read_labels": "tasks.taxonomy",
    "suggest": "studies.suggesting",
    "with_limits": "lms.prices",
    "with_price": "lms.prices",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
