"""What `suggest`, `audit` and `diff` have in common: rows for a person to label, as a DataFrame."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import DataError
from ..modules.classifier import Classifier
from ..modules.frames import is_pandas
from ..tasks.sheets import CHOSEN_BY, RIGHT_LABEL, RUNNER_UP

if TYPE_CHECKING:
    import pandas as pd


def one_classifier(program: Any, job: str) -> Classifier:
    if not isinstance(program, Classifier):
        raise DataError(f"{job} takes one Classifier. For a Router, give it one group's classifier and rows at a time.")
    return program


def as_sheet(
    rows: Iterable[Any],
    inputs: Mapping[int, Mapping[str, Any]],
    cells: Mapping[int, Mapping[str, Any]],
    added: Sequence[str],
    chosen_by: str,
) -> "pd.DataFrame":
    """The rows at the places that `cells` has, in its order. They keep a DataFrame's own columns and index; from any
    other source, they have their `inputs` and their places."""
    import pandas as pd

    given: Any = rows
    if is_pandas(given) and hasattr(given, "columns"):
        frame = given.iloc[list(cells)].copy()
    else:
        index = given.index[list(cells)] if is_pandas(given) else list(cells)
        frame = pd.DataFrame([dict(inputs[place]) for place in cells], index=index)
    for name in [*added, RUNNER_UP]:
        frame[name] = [each.get(name) for each in cells.values()]
    return frame.assign(**{RIGHT_LABEL: None, CHOSEN_BY: chosen_by})
