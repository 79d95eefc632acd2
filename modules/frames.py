"""Taking rows from a pandas DataFrame or Series. Nothing here imports pandas."""

from collections.abc import Iterator, Sequence
from typing import Any

import dspy

from ..errors import DataError
from ..tasks.headers import find_column
from ..tasks.labels import as_text
from ..tasks.sheets import CHOSEN_BY, RIGHT_LABEL

_FRAME = "the frame"
_OPTIONAL = ("options", "passage", "group")


def is_pandas(rows: Any) -> bool:
    return hasattr(rows, "iloc")


def input_names(program: dspy.Module) -> tuple[str, ...]:
    """Those of its first predictor."""
    first = program.predictors()[0]
    return first.codebook.inputs.names if hasattr(first, "codebook") else tuple(first.signature.input_fields)


def frame_inputs(program: dspy.Module, rows: Any) -> Iterator[dict[str, Any]]:
    """Each row's inputs, from the columns of those names. A single column, or a Series, serves a single input."""
    names = input_names(program)
    frame = (rows if hasattr(rows, "columns") else rows.to_frame()).rename(columns=str)
    if len(names) == len(frame.columns) == 1:
        columns = {names[0]: frame.columns[0]}
    else:
        columns = {name: find_column(name, list(frame.columns), _FRAME) for name in names}
    takes_more = names == ("text",) and hasattr(program, "predict_many")
    more = [name for name in (_OPTIONAL if takes_more else ["group"]) if name in frame and name not in columns.values()]
    for cells in _records(frame[[*columns.values(), *more]]):
        texts = {name: as_text(cells[column]) for name, column in columns.items()}
        yield texts | {name: cells[name] for name in more}


def as_examples(program: dspy.Module, rows: Any, label_field: str | None = None) -> Sequence[dspy.Example]:
    """Labelled rows as examples. A frame has the program's inputs, and `label` or the `label_field`."""
    if not is_pandas(rows):
        return list(rows or ())
    if not hasattr(rows, "columns"):
        raise DataError("labelled rows must be a DataFrame with a column of labels, got a Series")
    field, frame = label_field or "label", rows.rename(columns=str)
    if RIGHT_LABEL in frame and CHOSEN_BY in frame:
        frame = _filled_in(frame, field)
    column = find_column("labels" if "labels" in frame and field not in frame else field, list(frame.columns), _FRAME)
    others = frame.filter([column, CHOSEN_BY]).rename(columns={column: field})
    pairs = zip(
        frame_inputs(program, frame.drop(columns=[column, CHOSEN_BY], errors="ignore")), _records(others), strict=True
    )
    return [dspy.Example(**inputs, **cells).with_inputs(*inputs) for inputs, cells in pairs]


def _filled_in(frame: Any, field: str) -> Any:
    """A sheet, perhaps joined to labelled rows, with its right labels as `field`, less the rows that have none."""
    is_of_sheet = frame[CHOSEN_BY].notna() & (frame[CHOSEN_BY] != "")
    is_filled = frame[RIGHT_LABEL].notna() & (frame[RIGHT_LABEL].astype(str).str.strip() != "")
    labels = (
        frame[RIGHT_LABEL]
        .astype(object)
        .where(is_of_sheet.to_numpy(), frame[field].to_numpy() if field in frame else None)
    )
    return frame.assign(**{field: labels.to_numpy()})[(is_filled | ~is_of_sheet).to_numpy()]


def _records(frame: Any) -> list[dict[str, Any]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")
