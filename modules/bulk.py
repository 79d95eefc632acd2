"""Running a program over many rows."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import dspy

from ..errors import DataError, ModelError, RowError, check_count
from ..lms.budget import Budget, Stopped
from ..lms.cost import Cost
from ..lms.ledger import Ledger
from ..lms.progress import progress_bar
from ..lms.threads import DEFAULT_THREADS, in_order
from .predictions import failed
from .programs import attempt, on_ledger

Inputs: TypeAlias = str | Mapping[str, Any] | dspy.Example


class Predictions(list[dspy.Prediction]):
    """One prediction a row, in order. A row without an answer has `label=None` and says why in `error`.

    Attributes:
        cost: What the rows cost.
        stop_reason: "done", or "budget" if the last rows were not paid for.
    """

    cost = Cost()
    stop_reason = "done"


class BulkPredictions:
    """The bulk methods of `Classifier` and `Router`."""

    def predict_many(
        self,
        texts: Iterable[Inputs],
        *,
        budget: Budget | None = None,
        num_threads: int = DEFAULT_THREADS,
        progress: bool | None = None,
    ) -> Predictions:
        """Classify texts, or mappings of inputs. A repeated row is sent once, and a failed row is marked.

        If the model stops working, the ModelError has the rows that were answered in `.predictions`.
        """
        with _Job(self, texts, budget, num_threads).running(progress) as job:
            for _ in in_order(job.answer, range(len(job.distinct)), num_threads, job.ledger):
                job.bar.update()
        return job.predictions

    async def apredict_many(
        self,
        texts: Iterable[Inputs],
        *,
        budget: Budget | None = None,
        num_threads: int = DEFAULT_THREADS,
        progress: bool | None = None,
    ) -> Predictions:
        """As `predict_many`, with `num_threads` calls in flight on the running event loop."""
        with _Job(self, texts, budget, num_threads).running(progress) as job:
            waiting = iter(range(len(job.distinct)))

            async def work() -> None:
                for index in waiting:
                    await job.aanswer(index)
                    job.bar.update()

            workers = [asyncio.ensure_future(work()) for _ in range(num_threads)]
            try:
                ends = await asyncio.wait_for(
                    asyncio.gather(*workers, return_exceptions=True), job.ledger.budget.seconds
                )
            except TimeoutError:
                job.ledger.check()
                raise
            if errors := [end for end in ends if end]:
                raise errors[0]
        return job.predictions


class _Job:
    bar: Any

    def __init__(self, program: Any, rows: Iterable[Inputs], budget: Budget | None, num_threads: int) -> None:
        check_count("num_threads", num_threads)
        self.ledger = Ledger(budget, share_cache=False, keep_replies=False)
        self._program = on_ledger(program, self.ledger)
        self.distinct, self._places = distinct_rows(rows)
        self._answers: dict[int, dspy.Prediction] = {}
        self.predictions = Predictions()

    def answer(self, index: int) -> None:
        self._answers[index] = attempt(self._program, self.distinct[index], self.ledger)

    async def aanswer(self, index: int) -> None:
        try:
            self._answers[index] = await self._program.acall(**self.distinct[index])
        except RowError as error:
            self._answers[index] = failed(error)

    @contextmanager
    def running(self, progress: bool | None) -> Iterator["_Job"]:
        with self.ledger, progress_bar(self.ledger, len(self.distinct), "rows", progress) as self.bar:
            try:
                yield self
            except Stopped as stop:
                self.predictions.stop_reason = stop.reason
            except ModelError as error:
                error.predictions = self.predictions
                raise
            finally:
                self._collect()

    def _collect(self) -> None:
        unanswered, answers = failed(self.ledger.stop or "not sent"), dict(self._answers)
        self.predictions += [dspy.Prediction(**answers.get(place, unanswered)) for place in self._places]
        self.predictions.cost = self.ledger.cost


def distinct_rows(rows: Iterable[Inputs]) -> tuple[list[Mapping[str, Any]], list[int]]:
    """The different rows, and where each of the given rows stands among them."""
    if isinstance(rows, str | Mapping) or hasattr(rows, "columns"):
        raise DataError(f"expected a list of texts, got a {type(rows).__name__}")
    found: dict[str, tuple[int, Mapping[str, Any]]] = {}
    places = [found.setdefault(repr(inputs), (len(found), inputs))[0] for inputs in map(_inputs, rows)]
    return [inputs for _, inputs in found.values()], places


def _inputs(row: Inputs) -> Mapping[str, Any]:
    if isinstance(row, dspy.Example):
        return dict(row.inputs() if row._input_keys else row)
    return row if isinstance(row, Mapping) else {"text": row}
