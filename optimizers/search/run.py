"""One compile in progress: all that a method can do, each step paid for and recorded in one place."""

import inspect
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import dspy

from ...lms.budget import Stopped
from ...lms.cost import Tally
from ...lms.ledger import Ledger
from ...tasks.labels import fold
from ...tasks.targets import shown
from .allowance import Allowance
from .candidate import Answer, Candidate, PredictorState
from .guards import CopyGuard
from .record import Record
from .scoreboard import Scoreboard
from .scoring import Scoring
from .selectors import Selector, select
from .setup import Setup
from .writer import Requests, Writer

_SHORTEST_INSTRUCTION = 8
_FEWEST_ROWS_A_LOOK = 16
_REASONING_CHARS = 600


@dataclass(frozen=True, repr=False)
class Run:
    """Given to `Optimizer.search`. Its steps raise `Stopped` when the budget ends, and the loop handles that.

    Attributes:
        setup: The student, its rows and the settings.
        rng: The only source of chance that a resumable method may use.
    """

    setup: Setup
    rng: random.Random
    ledger: Ledger
    _record: Record = field(compare=False)
    _allowance: Allowance = field(compare=False)
    _scoring: Scoring = field(compare=False)
    _writer: Writer = field(compare=False)

    @property
    def board(self) -> Scoreboard:
        """The answers and scores so far."""
        return self._scoring.board

    @property
    def seed(self) -> Candidate:
        """The student as it was given, already scored."""
        return self._record.candidates[0]

    @property
    def best(self) -> Candidate:
        return self._record.chosen or next(iter(self.board.ranked(self._record.candidates)), self.seed)

    @property
    def round(self) -> int:
        return self._record.round

    @property
    def has_stopped(self) -> bool:
        return self._record.stop_reason != "done"

    @cached_property
    def labels(self) -> str:
        """The label list, for a prompt model to read."""
        reader = self.setup.student.reader
        several = (
            ["Despite what is said below, an input may have several of these, or none."]
            if reader.is_multi_label
            else []
        )
        return "\n".join([*(f"- {label}" for label in reader.labels), *several])

    @property
    def length_limit(self) -> str:
        """The limit on an instruction, for a prompt model to read. Half the real one, since models overrun."""
        limit = self.setup.max_chars
        return f"At most {min(limit // 12, self.setup.reply_tokens // 2)} words." if limit else ""

    def state(self, candidate: Candidate) -> PredictorState:
        """The candidate's predictor that this round changes."""
        return candidate.states[self._record.target]

    def text(self, candidate: Candidate) -> str:
        """The instruction that this round rewrites."""
        return self.state(candidate).instructions

    def rounds(self, depth: int) -> Iterator[int]:
        """1, 2, ... `depth`, or fewer if a score cannot be bettered. They take a program's predictors in turn."""
        for number in range(1, depth + 1):
            if self.setup.guards and self.board.metric.is_builtin and (self.board.score(self.best) or 0) > 1 - 1e-9:
                self.stop("perfect")
                return
            self.next_round((number - 1) % len(self.seed.states))
            yield number

    def next_round(self, target: int) -> None:
        """Begin a round that changes the predictor at this place."""
        self._record.round += 1
        self._record.target = target

    def choose(self, candidate: Candidate) -> None:
        """Make this the result, whatever scores best."""
        self._record.chosen = candidate

    def stop(self, reason: str) -> None:
        """Give the report's `stop_reason`."""
        self._record.stop_reason = reason

    def note(self, kind: str, text: str, candidate: Candidate | None = None) -> None:
        self._record.note(kind, text, candidate)

    def warn(self, text: str) -> None:
        self._record.warnings.append(text)

    def ask(
        self, module: dspy.Module, requests: Requests, temperature: float = 1.0, not_echoing: str = ""
    ) -> list[str]:
        """The prompt model's reply to each set of inputs, asked concurrently.

        A reply is "" if it was empty, cut off or refused, or if paying for it would leave too little to score it.
        So is one that repeats a line of `not_echoing`, as a weak model does with directions that are meant for it.
        """
        return self._writer.ask(module, requests, temperature, not_echoing, self._scoring.pass_cost())

    def affords(self, passes: float = 1, growth: float = 0, besides: Tally | None = None) -> bool:
        """Whether the budget has room to score this many candidates, with prompts `growth` bytes longer."""
        return self._allowance.affords(self._scoring.pass_cost(growth).times(passes).plus(besides or Tally()))

    def children(self, parents: Iterable[Candidate], texts: Iterable[str], origin: str) -> list[Candidate]:
        """A candidate for each usable instruction. The rest are recorded with the reason, and never scored."""
        made = []
        for parent, text in zip(parents, texts, strict=True):
            if text := inspect.cleandoc(text):
                child = self.variant(parent, origin, instructions=text)
                child.problem = child.problem or self.objection(text, self.setup.max_chars)
                made.append(child)
        return [child for child in made if not child.problem]

    def variant(
        self, parent: Candidate, origin: str, answers: Mapping[int, Answer] | None = None, **changes: Any
    ) -> Candidate:
        """A candidate that differs from `parent` in these fields of its `state`. Its `answers` may be known."""
        record, states = self._record, list(parent.states)
        states[record.target] = replace(replace(self.state(parent), calibration=None), **changes)
        child = Candidate(len(record.candidates), tuple(states), parent, record.round, origin)
        if _gist(child) in map(_gist, record.candidates):
            child.problem = "repeated"
        record.candidates.append(child)
        if answers is not None:
            child.spent, self.board.answers[child] = self._allowance.used, dict(answers)
        return child

    def objection(self, text: str, max_chars: int | None) -> str | None:
        """Why written text may not go into a prompt."""
        if len(text) < _SHORTEST_INSTRUCTION:
            return "too short"
        if max_chars and len(text) > max_chars:
            return "too long"
        return "copies a training row" if self.setup.guards and self._copy_guard.copies(text) else None

    @cached_property
    def _copy_guard(self) -> CopyGuard:
        rows = (self.setup.student.rows[row] for row in {*self.setup.train, *self.setup.choosing})
        texts = (value for row in rows for value in row.inputs().values() if isinstance(value, str))
        return CopyGuard(texts, "\n".join([self.labels, *(state.instructions for state in self.seed.states)]))

    def select(self, selector: Selector, new: list[Candidate], beam: list[Candidate], keep: int) -> list[Candidate]:
        """The next beam. If the budget ends first, what is left of it completes the most promising scores."""
        try:
            with self._scoring.sparing_enough_for(next(iter(new), None)):
                return select(selector, self.board, new, beam, keep, self.rng)
        except Stopped:
            if not self.ledger.stop:
                for candidate in self.board.leaders(new, self.board.rows):
                    self.board.play([candidate])
            raise

    def mistakes(self, candidate: Candidate, wanted: int) -> list[int]:
        """Up to `wanted` random training rows that the candidate gets wrong, paying for few new answers."""
        board, rows = self.board, self.rng.sample(self.setup.train, len(self.setup.train))
        while True:
            wrong = [row for row in board.answered(candidate, rows) if not board.is_right(candidate, row)]
            unseen = [row for _, row in board.missing([candidate], rows)]
            if len(wrong) >= wanted or not unseen:
                return wrong[:wanted]
            board.play([candidate], unseen[: max(_FEWEST_ROWS_A_LOOK, 2 * wanted)])

    def describe(self, candidate: Candidate, rows: Iterable[int]) -> str:
        """Rows with the candidate's answers, for a prompt model to read."""
        blocks = []
        for row in rows:
            answer = self.board.answers[candidate][row]
            lines = [f"Input: {self.setup.student.show(row)}"]
            if reasoning := answer.prediction and answer.prediction.get("reasoning"):
                lines.append(f"Reasoning: {str(reasoning)[:_REASONING_CHARS]}")
            given = "(no valid label)" if answer.label is None else shown(answer.label)
            lines += [f"Answer given: {given}", f"Right label: {shown(self.board.gold[row])}"]
            blocks.append("\n".join(lines))
        return "\n\n".join(blocks)


def _gist(candidate: Candidate) -> list[PredictorState]:
    return [replace(state, instructions=fold(state.instructions)) for state in candidate.states]
