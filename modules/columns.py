"""The columns that predictions add to a table."""

from collections.abc import Collection
from typing import Any

import dspy

_ALWAYS: dict[str, type] = {"predicted_label": str, "confidence": float, "needs_review": bool, "error": str}


def added_columns(existing: Collection[str], program: dspy.Module) -> dict[str, type]:
    """The names and types of the columns of `program`'s predictions, none of them replacing one that is there."""
    prefix = ""
    while any(prefix + name in existing for name in _ALWAYS):
        prefix += "new_"
    columns = {prefix + name: kind for name, kind in _ALWAYS.items()}
    # A file with a `reasoning` column of its own is no cause to rename `predicted_label`.
    for name in ["unreadable_reply", "reasoning"] if _reasons(program) else ["unreadable_reply"]:
        free = prefix + name
        while free in existing:
            free = f"new_{free}"
        columns[free] = str
    return columns


def as_cells(prediction: dspy.Prediction, columns: Collection[str]) -> dict[str, Any]:
    """A prediction under the names that `added_columns` gave."""
    reply = prediction.get("reply")
    if reply is not None and not reply.strip():
        reply = "(empty)"
    values = [prediction.label, prediction.confidence, prediction.needs_review, prediction.error, reply]
    return dict(zip(columns, map(_writable, [*values, prediction.get("reasoning")]), strict=False))


def _writable(value: Any) -> Any:
    """A model can write half of an emoji as an escape, which no file can hold."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _reasons(program: dspy.Module) -> bool:
    return any("reasoning" in predictor.signature.output_fields for predictor in program.predictors())
