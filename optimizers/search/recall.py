"""Answers from the student's last compile, which need not be paid for again."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from ...errors import RowError
from ...lms.cost import Tally
from ...lms.ledger import Ledger
from ...lms.tracked import endpoint_behind
from ...modules.classifier import Classifier
from ...modules.evidence.lines import to_line
from ...modules.evidence.reading import Reading
from ...modules.memory import MOST_LABELLED, Memory, answer_line, known_key, question_key
from ...modules.stages import Stages
from .candidate import Answer, Candidate, PredictorState
from .scoreboard import Pair, Scoreboard
from .setup import Setup

_CHECKED, _MAY_DIFFER = 5, 1


class Recall:
    """Only for a student that is itself a classifier. Inside a module, what it is asked is not known beforehand."""

    def __init__(self, setup: Setup, ledger: Ledger) -> None:
        self._student, self._ledger = setup.student, ledger
        self._memory = setup.student.program.memory if isinstance(setup.student.program, Classifier) else None
        self._is_checked = False
        self._stages = lru_cache(maxsize=8)(self._build_stages)

    def answers(self, pairs: list[Pair], ask: Callable[[list[Pair]], Iterable[Answer]]) -> dict[Pair, Answer]:
        """Those that are known. A model can change under its name, so the first few are asked again as a check."""
        if not (self._memory and self._memory.answers):
            return {}
        known = {pair: answer for pair in pairs if (answer := self._answer(self._memory, *pair))}
        if known and not self._is_checked:
            self._is_checked, some = True, list(known)[:_CHECKED]
            fresh = dict(zip(some, ask(some), strict=True))
            if sum(_gist(answer) != _gist(known[pair]) for pair, answer in fresh.items()) > _MAY_DIFFER:
                self._memory = None
                return fresh
        return known

    def _answer(self, memory: Memory, candidate: Candidate, row: int) -> Answer | None:
        found = memory.answer(self._key(candidate, row))
        if found is None:
            return None
        reading, usage = found
        prediction = self._stages(candidate.states).unweighed(reading)
        return Answer(reading.label, prediction, bill=Tally.of(usage, endpoint_behind(self._student.lms[0]).price))

    def _build_stages(self, states: tuple[PredictorState, ...]) -> Stages:
        return self._student.build(states).stages(self._student.lms[0].model)

    def _key(self, candidate: Candidate, row: int) -> str:
        try:
            return question_key(self._stages(candidate.states), dict(self._student.rows[row].inputs()), self._ledger)
        except RowError:
            return ""

    def memory(self, board: Scoreboard, candidates: Iterable[Candidate]) -> Memory:
        """For the next compile: the rows, and the model's own answers under these candidates."""
        book, answers = self._student.program.codebook, {}
        for candidate in candidates:
            for row, answer in board.answers[candidate].items():
                if answer.label is not None:
                    reading = Reading("", answer.label, answer.prediction.confidence, answer.prediction.probabilities)
                    answers[self._key(candidate, row)] = answer_line(book.labels, reading, answer.bill)
        labelled = {known_key(book, row): target for row, target in zip(self._student.rows, board.gold, strict=True)}
        labelled.pop("", None)
        lines = {key: to_line(book.labels, labelled[key], None) for key in sorted(labelled)[:MOST_LABELLED]}
        return Memory(book.labels, len(labelled), lines, dict(sorted(answers.items())))


def _gist(answer: Answer) -> tuple[object, bool]:
    return answer.label, bool(answer.prediction and answer.prediction.get("probabilities"))
