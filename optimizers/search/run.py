"""One compile in progress: all that a method can do, each step paid for and recorded in one place."""

import inspect
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from ...errors import RowError
from ...lms.budget import Stopped
from ...lms.cost import Tally
from ...lms.ledger import Ledger
from ...lms.threads import in_order
from ...modules.programs import clone, failure_of
from ...tasks.labels import fold
from ...tasks.splits import stratified_order
from .allowance import Allowance
from .candidate import Answer, Candidate, Part
from .guards import CopyGuard
from .proposals import PlainAdapter, Unusable
from .scoreboard import Pair, Scoreboard
from .selectors import Selector, select
from .setup import Setup
from .student import Runners

_SHORTEST_INSTRUCTION = 8


class Run:
    """Given to `Optimizer.search`. Its steps raise `Stopped` when the budget ends, and the loop handles that.

    Attributes:
        seed: The student as it was given, already scored.
        board: The answers and scores so far.
        train: The rows that prompts may be written from, by index. `board.rows` are those that choose.
        target: The predictor that this round rewrites. Rounds take a program's predictors in turn.
        chosen: Set by a method that picks its result itself. By default the best score wins.
    """

    def __init__(self, setup: Setup, ledger: Ledger, allowance: Allowance, bar: Any) -> None:
        self.setup, self.student, self.ledger, self._bar = setup, setup.student, ledger, bar
        self.rng = random.Random(setup.seed)
        gold = self.student.reader.gold
        self.train = list(setup.train)
        order = stratified_order([gold[row] for row in setup.choosing], self.rng)
        self.board = Scoreboard(gold, [setup.choosing[i] for i in order], setup.metric, self._answers)
        self.seed = Candidate(0, self.student.parts)
        self.candidates = [self.seed]
        self.chosen: Candidate | None = None
        self.round = self.target = 0
        self.stop_reason = "done"
        self.notes: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self.allowance = allowance
        self.best_so_far: float | None = None
        self._runners = Runners(self.student, ledger)
        self._prompt_model = ledger.track(setup.prompt_model)
        self._asked = 0
        self._row_cost = setup.sizes.row()
        self._to_complete: Candidate | None = None

    @property
    def best(self) -> Candidate:
        return self.chosen or next(iter(self.board.ranked(self.candidates)), self.seed)

    @cached_property
    def labels(self) -> str:
        """The label list, for a prompt model to read."""
        return "\n".join(f"- {label}" for label in self.student.reader.labels)

    @property
    def length_limit(self) -> str:
        """The limit on an instruction, for a prompt model to read. Half the real one, since models overrun."""
        limit = self.setup.max_chars
        return f"At most {min(limit // 12, self.setup.reply_tokens // 2)} words." if limit else ""

    def text(self, candidate: Candidate) -> str:
        """The instruction that this round rewrites."""
        return candidate.parts[self.target].instructions

    def rounds(self, depth: int) -> Iterator[int]:
        """1, 2, ... `depth`, or fewer if a score cannot be bettered."""
        for number in range(1, depth + 1):
            if self.setup.guards and self.board.metric.is_builtin and (self.board.score(self.best) or 0) > 1 - 1e-9:
                self.stop_reason = "perfect"
                return
            self.round += 1
            self.target = (number - 1) % len(self.seed.parts)
            yield number

    def note(self, kind: str, text: str, candidate: Candidate | None = None) -> None:
        self.notes.append({"round": self.round, "candidate": candidate and candidate.id, "kind": kind, "text": text})

    def ask(
        self,
        module: dspy.Module,
        requests: Sequence[Mapping[str, Any]],
        temperature: float = 1.0,
        not_echoing: str = "",
    ) -> list[str]:
        """The prompt model's reply to each set of inputs, asked concurrently.

        A reply is "" if it was empty, cut off or refused, or if paying for it would leave too little to score it.
        So is one that repeats a line of `not_echoing`, as a weak model does with directions that are meant for it.
        """
        count = self._affordable(requests)
        self._enter("propose")
        first, self._asked = self._asked, self._asked + len(requests)
        directions = CopyGuard(not_echoing.splitlines(), allowed="")

        def reply(index: int) -> str | RowError:
            options = {"rollout_id": f"{self.setup.seed}/{first + index}", "max_tokens": self.setup.reply_tokens}
            own = clone(module)
            for predictor in own.predictors():
                lm = self.ledger.track(predictor.lm) if predictor.lm else self._prompt_model
                predictor.lm = lm.copy(temperature=temperature, **options)
            try:
                with dspy.context(adapter=PlainAdapter(), lm=self._prompt_model.copy(**options)):
                    text = str(own(**requests[index]).values()[-1] or "").strip()
                return Unusable("repeats its directions") if directions.copies(text) else text
            except RowError as error:
                return error
            except AdapterParseError:
                return Unusable("malformed")

        replies = list(in_order(reply, range(count), self.setup.threads, self.ledger))
        for each in replies:
            if isinstance(each, RowError):
                self.note("unusable reply", str(each))
        return [each if isinstance(each, str) else "" for each in replies] + [""] * (len(requests) - count)

    def _affordable(self, requests: Sequence[Mapping[str, Any]]) -> int:
        planned = self.pass_cost()
        for count, inputs in enumerate(requests):
            size = 400 + sum(len(str(value).encode()) for value in inputs.values())
            planned = planned.plus(self.setup.sizes.proposal(size, 400))
            if not self.allowance.affords(planned):
                if not count:
                    raise self.allowance.refusal(planned)
                return count
        return len(requests)

    def pass_cost(self, growth: float = 0) -> Tally:
        """About what one more candidate costs to score, if its prompt is `growth` bytes longer than the last."""
        extra = self.setup.sizes.row(growth).minus(self.setup.sizes.row())
        return self._row_cost.plus(extra).times(len(self.board.rows))

    def children(self, parents: Iterable[Candidate], texts: Iterable[str], origin: str) -> list[Candidate]:
        """A candidate for each usable instruction. The rest are recorded with the reason, and never scored."""
        made = []
        for parent, text in zip(parents, texts, strict=True):
            if text := inspect.cleandoc(text):
                child = self.variant(parent, origin, instructions=text)
                child.problem = child.problem or self.objection(text, self.setup.max_chars)
                made.append(child)
        return [child for child in made if not child.problem]

    def variant(self, parent: Candidate, origin: str, **changes: Any) -> Candidate:
        """A candidate that differs from `parent` in these fields of the target's `Part`."""
        parts = list(parent.parts)
        parts[self.target] = replace(replace(parts[self.target], calibration=None), **changes)
        child = Candidate(len(self.candidates), tuple(parts), parent, self.round, origin)
        if _gist(child.parts) in (_gist(other.parts) for other in self.candidates):
            child.problem = "repeated"
        self.candidates.append(child)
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
        texts = (value for row in self.student.rows for value in row.inputs().values() if isinstance(value, str))
        return CopyGuard(texts, "\n".join([self.labels, *(part.instructions for part in self.seed.parts)]))

    def select(self, selector: Selector, new: list[Candidate], beam: list[Candidate], keep: int) -> list[Candidate]:
        """The next beam. If the budget ends first, what is left of it completes the most promising scores."""
        self._to_complete = next(iter(new), None)
        try:
            return select(selector, self.board, new, beam, keep, self.rng)
        except Stopped:
            self._to_complete = None
            if not self.ledger.stop:
                for candidate in self.board.leaders(new, self.board.rows):
                    self.board.play([candidate])
            raise
        finally:
            self._to_complete = None

    def mistakes(self, candidate: Candidate, wanted: int) -> list[int]:
        """Up to `wanted` random training rows that the candidate gets wrong, paying for few new answers."""
        rows = self.rng.sample(self.train, len(self.train))
        while True:
            answers = self.board.answers[candidate]
            wrong = [row for row in self.board.answered(candidate, rows) if answers[row].label != self.board.gold[row]]
            unseen = [row for _, row in self.board.missing([candidate], rows)]
            if len(wrong) >= wanted or not unseen:
                return wrong[:wanted]
            self.board.play([candidate], unseen[: max(16, 2 * wanted)])

    def describe(self, candidate: Candidate, rows: Iterable[int]) -> str:
        """Rows with the candidate's answers, for a prompt model to read."""
        blocks = []
        for row in rows:
            answer = self.board.answers[candidate][row]
            reasoning = answer.prediction and answer.prediction.get("reasoning")
            lines = [f"Input: {self.student.show(row)}", *([f"Reasoning: {str(reasoning)[:600]}"] if reasoning else [])]
            lines += [f"Answer given: {answer.label or '(no valid label)'}", f"Right label: {self.board.gold[row]}"]
            blocks.append("\n".join(lines))
        return "\n\n".join(blocks)

    def _answers(self, pairs: list[Pair]) -> Iterator[Answer]:
        """Ask the task model. While rivals share a step, enough is kept back to complete one of them afterwards."""
        needed = set(pairs)
        if self._to_complete and len({candidate for candidate, _ in pairs}) > 1:
            needed.update(self.board.missing([self._to_complete]))
        planned = self._row_cost.times(len(needed))
        if self.round and not self.allowance.affords(planned):
            raise self.allowance.refusal(planned)
        self._enter("score")
        before = self.allowance.used
        jobs = ((self._runners.for_row(candidate.parts, row), row) for candidate, row in pairs)
        for answer in in_order(self._answer, jobs, self.setup.threads, self.ledger):
            self._bar.update()
            yield answer
        if (paid := self.allowance.used.minus(before)).calls >= len(pairs):
            self._row_cost = paid.times(1 / len(pairs))
        for candidate in dict.fromkeys(candidate for candidate, _ in pairs):
            candidate.spent = self.allowance.used
            if (score := self.board.score(candidate)) is not None:
                self.best_so_far = score if self.best_so_far is None else max(score, self.best_so_far)

    def _answer(self, job: tuple[Any, int]) -> Answer:
        runner, row = job
        prediction = runner.predict(self.student.rows[row])
        if error := failure_of(prediction):
            return Answer(None, error=error)
        credit = self.board.metric.credit(self.student.rows[row], prediction)
        return Answer(self.student.reader.read(prediction), prediction, credit)

    def _enter(self, phase: str) -> None:
        self.ledger.phase, self.ledger.round = phase, self.round


def _gist(parts: tuple[Part, ...]) -> list[Any]:
    return [(fold(part.instructions), part.codebook, part.examples, part.calibration) for part in parts]
