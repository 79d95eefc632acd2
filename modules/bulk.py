"""Running a program over many rows."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import dspy

from ..errors import DataError, ModelError, check_count
from ..lms.budget import Budget, Stopped
from ..lms.cost import Cost
from ..lms.ledger import Ledger
from ..lms.progress import progress_bar
from ..lms.threads import DEFAULT_THREADS
from ..tasks.sheets import CHOSEN_BY
from ..tasks.splits import input_names
from .frames import frame_inputs, is_pandas
from .loop import aanswer_rows, answer_rows
from .predictions import Prediction
from .programs import on_ledger

if TYPE_CHECKING:
    import pandas as pd

RowLike: TypeAlias = str | Mapping[str, Any] | dspy.Example


class Predictions(list[dspy.Prediction]):
    """One prediction a row, in order. A row without an answer has `label=None` and says why in `error`.

    Attributes:
        cost: What the rows cost.
        stop_reason: "done", or "budget" if the last rows were not paid for.
    """

    cost = Cost()
    stop_reason = "done"
    _index: Any = None

    @classmethod
    def of(cls, answers: Iterable[dspy.Prediction]) -> "Predictions":
        """Each row gets a copy of its own, even where rows share an answer."""
        return cls(Prediction(**each) for each in answers)

    def to_frame(self) -> "pd.DataFrame":
        """A column for each field, with the index of the DataFrame or Series that was classified."""
        import pandas as pd

        frame = pd.DataFrame(list(map(dict, self)), index=self._index)
        return frame.drop(columns="label", errors="ignore") if "labels" in frame else frame  # failed rows have both

    @property
    def uncalibrated(self) -> int:
        """How many rows were answered without the classifier's calibration."""
        return sum(bool(each.get("uncalibrated")) for each in self)


class BulkPredictions:
    """The bulk methods of `Classifier` and `Router`."""

    def predict_many(
        self,
        texts: Iterable[RowLike],
        *,
        budget: Budget | None = None,
        num_threads: int = DEFAULT_THREADS,
        progress: bool | None = None,
    ) -> Predictions:
        """Classify texts, mappings of inputs, or a DataFrame. A repeated row is sent once; a failed one is marked.

        If the model stops working, the ModelError has the rows that were answered in `.predictions`.
        """
        rows, places = distinct_rows(self, texts)
        with _job(self, len(rows), budget, num_threads, progress) as (program, ledger, bar):
            answers = []
            pairs = answer_rows(lambda row: program(**row), rows, ledger, num_threads, outlast=(Stopped, ModelError))
            for _, prediction in pairs:
                answers.append(prediction)
                bar.update()
            return _collected(answers, places, ledger, texts)

    async def apredict_many(
        self,
        texts: Iterable[RowLike],
        *,
        budget: Budget | None = None,
        num_threads: int = DEFAULT_THREADS,
        progress: bool | None = None,
    ) -> Predictions:
        """As `predict_many`, with `num_threads` calls in flight on the running event loop."""
        rows, places = distinct_rows(self, texts)
        with _job(self, len(rows), budget, num_threads, progress) as (program, ledger, bar):
            answers = await aanswer_rows(lambda row: program.acall(**row), rows, ledger, num_threads, bar.update)
            return _collected(answers, places, ledger, texts)


@contextmanager
def _job(
    program: Any, rows: int, budget: Budget | None, num_threads: int, progress: bool | None
) -> Iterator[tuple[dspy.Module, Ledger, Any]]:
    check_count("num_threads", num_threads)
    with Ledger(budget, share_cache=False, keep_replies=False) as ledger:
        tracked = on_ledger(program, ledger)
        with progress_bar(ledger, rows, "rows", progress) as bar:
            yield tracked, ledger, bar


def _collected(answers: list[dspy.Prediction], places: list[int], ledger: Ledger, given: Any) -> Predictions:
    predictions = Predictions.of(answers[place] for place in places)
    predictions._index = given.index if is_pandas(given) else None
    predictions.cost = ledger.cost
    if isinstance(ledger.stop, ModelError):
        ledger.stop.predictions = predictions
        raise ledger.stop
    if isinstance(ledger.stop, Stopped):
        predictions.stop_reason = ledger.stop.reason
    return predictions


def distinct_rows(program: Any, rows: Iterable[RowLike]) -> tuple[list[Mapping[str, Any]], list[int]]:
    """The different rows, and where each of the given rows stands among them."""
    found: dict[str, tuple[int, Mapping[str, Any]]] = {}
    places = [found.setdefault(repr(inputs), (len(found), inputs))[0] for inputs in inputs_of(program, rows)]
    return [inputs for _, inputs in found.values()], places


def inputs_of(program: Any, rows: Iterable[RowLike]) -> Iterator[Mapping[str, Any]]:
    if is_pandas(rows):
        return frame_inputs(program, rows)
    if isinstance(rows, str | Mapping):
        raise DataError(f"expected a list of texts, got a {type(rows).__name__}")
    return map(_inputs, rows)


def _inputs(row: RowLike) -> Mapping[str, Any]:
    if isinstance(row, dspy.Example):
        names = input_names(row) or [name for name in dict(row) if name not in ("label", "labels", CHOSEN_BY)]
        return {name: row[name] for name in names}
    return row if isinstance(row, Mapping) else {"text": row}
