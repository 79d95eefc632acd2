"""The one loop over rows. Bulk prediction, files, evaluation and every teleprompter's scoring go through it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

import dspy
from dspy.utils.exceptions import AdapterParseError

from ..errors import ModelError, RowError
from ..lms.budget import Stopped
from ..lms.ledger import Ledger
from ..lms.threads import in_order
from .predictions import failed

Item = TypeVar("Item")

_OF_ONE_ROW = (RowError, AdapterParseError)


def _in_place_of_an_answer(error: Exception) -> dspy.Prediction:
    """Output that DSPy cannot parse is an unreadable answer, and no failure."""
    return dspy.Prediction() if isinstance(error, AdapterParseError) else failed(error)


@dataclass
class _Slot(Generic[Item]):
    row: Item
    prediction: dspy.Prediction | None = None


def answer_rows(
    ask: Callable[[Item], dspy.Prediction],
    rows: Iterable[Item],
    ledger: Ledger,
    threads: int,
    *,
    outlast: tuple[type[Stopped | ModelError], ...] = (),
) -> Iterator[tuple[Item, dspy.Prediction]]:
    """Each row with its prediction, in order and in bounded memory. A row that fails has an `error`.

    What stops the ledger is raised, unless it is one of `outlast`. Then the loop goes on to the last row: those that
    were paid for or need no call keep their answers, and the others have the cause as their `error`.
    """
    started: deque[_Slot[Item]] = deque()
    waiting = map(_Slot, rows)

    def start() -> Iterator[_Slot[Item]]:
        for slot in waiting:
            started.append(slot)
            yield slot

    def fill(slot: _Slot[Item]) -> dspy.Prediction:
        if slot.prediction is None:
            try:
                slot.prediction = ask(slot.row)
            except _OF_ONE_ROW as error:
                slot.prediction = _in_place_of_an_answer(error)
        return slot.prediction

    try:
        for prediction in in_order(fill, start(), threads, ledger):
            yield started.popleft().row, prediction
    except outlast as cause:
        ledger.halt(cause)
        for slot in chain(started, waiting):
            try:
                prediction = fill(slot)
            except (Stopped, ModelError) as error:
                prediction = failed(error)
            yield slot.row, prediction


async def aanswer_rows(
    ask: Callable[[Item], Awaitable[dspy.Prediction]],
    rows: Sequence[Item],
    ledger: Ledger,
    tasks: int,
    on_answer: Callable[[], object],
) -> list[dspy.Prediction]:
    """As `answer_rows` outlasting any stop, with the running event loop in place of threads."""
    answers: dict[int, dspy.Prediction] = {}
    waiting = enumerate(rows)

    async def work() -> None:
        for place, row in waiting:
            try:
                answers[place] = await ask(row)
            except _OF_ONE_ROW as error:
                answers[place] = _in_place_of_an_answer(error)
            except (Stopped, ModelError) as cause:
                answers[place] = failed(ledger.halt(cause))
                await asyncio.sleep(0)
            on_answer()

    workers = asyncio.gather(*(work() for _ in range(tasks)), return_exceptions=True)
    try:
        ends = await asyncio.wait_for(workers, ledger.budget.seconds)
    except TimeoutError:
        ledger.halt(ledger.out_of(f"seconds={ledger.budget.seconds}"))
    else:
        if errors := [end for end in ends if end]:
            raise errors[0]
    return [answers[place] if place in answers else failed(ledger.stop or "not sent") for place in range(len(rows))]
