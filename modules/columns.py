"""The columns that predictions add to a table."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import dspy

from ..tasks.targets import Target, as_cell, from_plain, members
from .predictions import answer_of

_ALWAYS: dict[str, type] = {"predicted_label": str, "confidence": float, "needs_review": bool, "error": str}
_PREFIXES = re.compile(r"\A(new_)*")


def added_columns(existing: Collection[str], program: dspy.Module) -> dict[str, type]:
    """The names and types of the columns of `program`'s predictions, none of them replacing one that is there."""
    prefix = ""
    while any(prefix + name in existing for name in _ALWAYS):
        prefix += "new_"
    columns = {prefix + name: kind for name, kind in _ALWAYS.items()}
    # A file with a `reasoning` column of its own is no cause to rename `predicted_label`.
    further = ["unreadable_reply"]
    if any("reasoning" in predictor.signature.output_fields for predictor in program.predictors()):
        further.append("reasoning")
    if any(getattr(predictor, "cascade", None) for predictor in program.predictors()):
        further.append("answered_by")
    if any(getattr(predictor, "codebook", None) and predictor.codebook.parents for predictor in program.predictors()):
        further += ["predicted_parent", "parent_confidence"]
    for name in further:
        free = prefix + name
        while free in existing:
            free = f"new_{free}"
        columns[free] = float if name == "parent_confidence" else str
    return columns


def as_cells(prediction: dspy.Prediction, columns: Collection[str]) -> dict[str, Any]:
    """A prediction under the names that `added_columns` gave."""
    reply = prediction.get("reply")
    if reply is not None and not reply.strip():
        reply = "(empty)"
    values = {**prediction, "predicted_label": as_cell(answer_of(prediction)), "unreadable_reply": reply}
    values["predicted_parent"] = as_cell(from_plain(prediction.get("parent")))
    return {column: _writable(values.get(_PREFIXES.sub("", column))) for column in columns}


def runner_up(probabilities: Mapping[str, float] | None, answer: Target | None) -> str | None:
    """The likeliest label that was not given."""
    others = {label: chance for label, chance in (probabilities or {}).items() if label not in members(answer)}
    return max(others, key=others.__getitem__, default=None)


def drop_down(program: dspy.Module) -> Any:
    from ..tasks.workbook_writers import DropDown

    books = [predictor.codebook for predictor in program.predictors() if hasattr(predictor, "codebook")]
    labels = dict.fromkeys(label for book in books for label in book.labels)
    return DropDown(list(labels), any(book.multi_label for book in books))


def _writable(value: Any) -> Any:
    """A model can write half of an emoji as an escape, which no file can hold."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
