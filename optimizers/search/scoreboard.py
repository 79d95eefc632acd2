"""Every answer that candidates have given, and the scores that follow from them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from ...errors import ModelError
from ...tasks.metrics import Floats
from ...tasks.targets import Target, is_right
from .candidate import Answer, Candidate
from .metric import Metric

Pair = tuple[Candidate, int]


class Scoreboard:
    """Asks for each (candidate, row) pair once.

    A row whose call fails is left out for every candidate, so that all are compared on the same rows. A candidate
    under which many rows fail, as when its prompt is too long, is left out instead.

    Args:
        gold: The label of every row, by index.
        rows: The rows that a full score covers, in the order that candidates meet them.
        ask: Gives the answers to pairs, in order.
    """

    def __init__(
        self, gold: Sequence[Target], rows: Sequence[int], metric: Metric, ask: Callable[[list[Pair]], Iterable[Answer]]
    ) -> None:
        self.gold, self.metric, self._ask = gold, metric, ask
        self.rows = list(rows)
        self.answers: dict[Candidate, dict[int, Answer]] = defaultdict(dict)
        self.failed: dict[int, str] = {}
        self._scores: dict[Candidate, float] = {}

    def play(self, candidates: Iterable[Candidate], rows: Sequence[int] | None = None) -> None:
        """Get the candidates' answers to these rows, or to all the rows of a full score."""
        pairs = self.missing(candidates, rows)
        failures: dict[Candidate, dict[int, str]] = defaultdict(dict)
        try:
            for (candidate, row), answer in zip(pairs, self._ask(pairs) if pairs else [], strict=True):
                if answer.error is None:
                    self.answers[candidate][row] = answer
                else:
                    failures[candidate][row] = answer.error
        finally:
            for candidate, errors in failures.items():
                self._leave_out(candidate, errors)

    def missing(self, candidates: Iterable[Candidate], rows: Sequence[int] | None = None) -> list[Pair]:
        return [
            (candidate, row)
            for candidate in candidates
            if not candidate.problem
            for row in (self.rows if rows is None else rows)
            if row not in self.answers[candidate] and row not in self.failed
        ]

    def _leave_out(self, candidate: Candidate, errors: dict[int, str]) -> None:
        first = next(iter(errors.values()))
        if candidate.parent and len(errors) > max(1, len(self.answers[candidate]) // 10):
            candidate.problem = f"rows failed: {first}"
            return
        self.failed.update(errors)
        self.rows = [row for row in self.rows if row not in errors]
        self._scores.clear()
        if not self.rows:
            raise ModelError(f"every row failed: {first}")

    def score(self, candidate: Candidate) -> float | None:
        """The metric over all the rows; None until the candidate has answered every one."""
        if candidate not in self._scores:
            answers = self.answers[candidate]
            if candidate.problem or len(answers) < len(self.rows) or any(row not in answers for row in self.rows):
                return None
            self._scores[candidate] = self.partial_score(candidate, self.rows)
        return self._scores[candidate]

    def is_right(self, candidate: Candidate, row: int) -> bool:
        return is_right(self.gold[row], self.answers[candidate][row].label)

    def score_of(self, answers: Mapping[int, Answer]) -> float:
        """The metric over all the rows, if these were the answers."""
        gold, once = [self.gold[row] for row in self.rows], np.ones((1, len(self.rows)))
        return float(self.metric.values(gold, [answers[row] for row in self.rows], once)[0])

    def answered(self, candidate: Candidate, rows: Sequence[int]) -> list[int]:
        return [row for row in rows if row in self.answers[candidate] and row not in self.failed]

    def partial_score(self, candidate: Candidate, rows: Sequence[int]) -> float:
        """The metric over those of `rows` that are answered. It ranks candidates within a selector and is not shown."""
        rows = self.answered(candidate, rows)
        return float(self.resampled(candidate, rows, np.ones((1, len(rows))))[0]) if rows else -np.inf

    def resampled(self, candidate: Candidate, rows: Sequence[int], counts: Floats) -> Floats:
        answers = self.answers[candidate]
        return self.metric.values([self.gold[row] for row in rows], [answers[row] for row in rows], counts)

    def ranked(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Those that have a full score, best first. The older of two equals comes first."""
        scores = {candidate: score for candidate in candidates if (score := self.score(candidate)) is not None}
        return sorted(scores, key=lambda candidate: (-round(scores[candidate], 12), candidate.id))

    def leaders(self, candidates: Iterable[Candidate], rows: Sequence[int]) -> list[Candidate]:
        """Those still in the running, best first on these rows."""
        running = [candidate for candidate in candidates if not candidate.problem]
        return sorted(running, key=lambda candidate: -self.partial_score(candidate, rows))
