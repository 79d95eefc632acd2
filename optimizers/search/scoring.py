"""Asking the task model, within the budget."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from random import Random
from typing import Any

import dspy

from ...lms.cost import Tally
from ...lms.ledger import Ledger
from ...lms.meter import metered
from ...modules.loop import answer_rows
from ...modules.predictions import failure_of
from ...modules.programs import BlindRunner, on_ledger
from ...tasks.splits import stratified_order
from .allowance import Allowance
from .candidate import Answer, Candidate, PredictorState
from .recall import Recall
from .record import Record
from .scoreboard import Pair, Scoreboard
from .setup import Setup


@dataclass
class _Job:
    runner: BlindRunner
    row: int
    bills: list[Tally] = field(default_factory=list)


class Scoring:
    """Fills the scoreboard. `best_so_far` is the highest full score."""

    def __init__(
        self, setup: Setup, record: Record, ledger: Ledger, allowance: Allowance, rng: Random, bar: Any
    ) -> None:
        self._setup, self._record, self._ledger, self._allowance, self._bar = setup, record, ledger, allowance, bar
        gold, strata = setup.student.reader.gold, setup.student.reader.strata
        order = stratified_order([strata[row] for row in setup.choosing], rng)
        self.board = Scoreboard(gold, [setup.choosing[i] for i in order], setup.metric, self._answers)
        self.best_so_far: float | None = None
        self.recall = Recall(setup, ledger)
        self._tracked = on_ledger(setup.student.program, ledger)
        for place in setup.student.classifiers:
            self._tracked.predictors()[place].precision = None  # a candidate is not yet meant to vouch for it
        self._runner = lru_cache(maxsize=64)(self._build_runner)
        self._row_cost = setup.sizes.row()
        self._to_complete: Candidate | None = None

    def pass_cost(self, growth: float = 0) -> Tally:
        """About what one more candidate costs to score, if its prompt is `growth` bytes longer than the last."""
        extra = self._setup.sizes.row(growth).minus(self._setup.sizes.row())
        return self._row_cost.plus(extra).times(len(self.board.rows))

    @contextmanager
    def sparing_enough_for(self, candidate: Candidate | None) -> Iterator[None]:
        """While rivals share a step, enough is kept back to complete this one's score afterwards."""
        self._to_complete = candidate
        try:
            yield
        finally:
            self._to_complete = None

    def _build_runner(self, states: tuple[PredictorState, ...]) -> BlindRunner:
        return BlindRunner(self._setup.student.build(states, self._tracked), self._ledger)

    def _job(self, candidate: Candidate, row: int) -> _Job:
        states = (replace(s, examples=s.examples.hiding(row)) if s.examples.layers else s for s in candidate.states)
        return _Job(self._runner(tuple(states)), row)

    def _answers(self, pairs: list[Pair]) -> Iterator[Answer]:
        known = self.recall.answers(pairs, self._asked)
        fresh = self._asked([pair for pair in pairs if pair not in known])
        for pair in pairs:
            yield self._credited(pair[1], known[pair]) if pair in known else next(fresh)
        next(fresh, None)
        for candidate in dict.fromkeys(candidate for candidate, _ in pairs):
            candidate.spent = self._allowance.used
            if (score := self.board.score(candidate)) is not None:
                self.best_so_far = score if self.best_so_far is None else max(score, self.best_so_far)

    def _asked(self, pairs: list[Pair]) -> Iterator[Answer]:
        if not pairs:
            return
        allowance, needed = self._allowance, set(pairs)
        if self._to_complete and len({candidate for candidate, _ in pairs}) > 1:
            needed.update(self.board.missing([self._to_complete]))
        planned = self._row_cost.times(len(needed))
        if self._record.round and not allowance.affords(planned):
            raise allowance.refusal(planned)
        self._ledger.phase, self._ledger.round = "score", self._record.round
        before = allowance.used
        jobs = (self._job(candidate, row) for candidate, row in pairs)
        for job, prediction in answer_rows(self._ask, jobs, self._ledger, self._setup.threads):
            self._bar.update()
            yield self._answer(job, prediction)
        if (paid := allowance.used.minus(before)).calls >= len(pairs):
            self._row_cost = paid.times(1 / len(pairs))

    def _ask(self, job: _Job) -> dspy.Prediction:
        student = self._setup.student
        with metered() as job.bills:
            if not student.is_nested:
                return job.runner.predict(student.rows[job.row])
            with dspy.context(trace=[]):
                prediction = job.runner.predict(student.rows[job.row])
                student.note_trace(job.row, dspy.settings.trace)
            return prediction

    def _answer(self, job: _Job, prediction: dspy.Prediction) -> Answer:
        if error := failure_of(prediction):
            return Answer(None, error=error)
        label = self._setup.student.reader.read(prediction)
        return self._credited(job.row, Answer(label, prediction, bill=Tally.sum(job.bills)))

    def _credited(self, row: int, answer: Answer) -> Answer:
        if answer.error:
            return answer
        return replace(answer, credit=self.board.metric.credit(self._setup.student.rows[row], answer.prediction))
