"""Choosing the cheapest candidate that is as good as any, by paired comparison on the same rows."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ...fitting.arrays import Floats
from ...tasks.targets import members
from ..calibration.fitter import Fitter
from ..search.candidate import Answer, Candidate
from ..search.production import row_bill
from ..search.run import Run

_STANDARD_ERRORS = 1.645
"""A gain of this many is reached by chance one time in twenty."""
_GAIN_A_DOUBLING = 0.02
"""What a prompt must gain, on top of that, for each doubling of the production bill."""
_LEAST_GAIN = 0.01
"""In the metric itself."""
_SAME_PRICE = 0.95
"""A later candidate counts as cheaper only below this part of an earlier one's bill."""


class Judge:
    """A row's merit is the gold label's probability, or without probabilities 1 if it is right and 0 if not.
    With several labels it is the row's F1, counted in probabilities, which comes to the same for one.

    With a fitter it is taken after cross-validated calibration, so that a prompt gets no credit for what the head
    would mend for nothing. Its logarithm would let one mislabelled row outweigh ten others.
    """

    def __init__(self, run: Run, fitter: Fitter | None) -> None:
        self._run, self._fitter = run, fitter
        self._contenders = [run.seed]
        self._written_from: dict[Candidate, set[int]] = {run.seed: set()}
        self.winner = run.seed

    def consider(self, challenger: Candidate, written_from: Collection[int] = ()) -> None:
        """Score it, and choose the winner anew. The rows that it was written from do not judge it."""
        board = self._run.board
        board.play([challenger])
        if board.score(challenger) is None:
            return
        self._written_from[challenger] = {*written_from, *self._written_from.get(challenger.parent or challenger, ())}
        self._contenders.append(challenger)
        before = self.winner
        unbeaten = [one for one in self._contenders if not any(self._beats(other, one) for other in self._contenders)]
        self.winner = self._cheapest(unbeaten or [before])
        gain, error = self._gain(challenger, before)
        verdict = "kept" if self.winner is challenger else "not kept"
        bill = row_bill(self._run, challenger)
        self._run.note(challenger.origin, f"{verdict}: gain {gain:+.3f} ± {error:.3f}, at {bill}", challenger)

    def mean_merit(self, candidate: Candidate, rows: Sequence[int]) -> float:
        """Uncalibrated, on a few rows: a cheap sign of whether the rest are worth asking."""
        board = self._run.board
        board.play([candidate], rows)
        rows = board.answered(candidate, rows)
        return float(self._merits(board.answers[candidate], rows).mean()) if rows and not candidate.problem else 0.0

    def _price(self, candidate: Candidate) -> float:
        """In dollars if the model has a price, or else in tokens."""
        bill = row_bill(self._run, candidate)
        return (bill and (bill.usd_per_1000 or bill.tokens)) or 1.0

    def _cheapest(self, candidates: list[Candidate]) -> Candidate:
        prices = list(map(self._price, candidates))
        return next(each for each, price in zip(candidates, prices, strict=True) if _SAME_PRICE * price <= min(prices))

    def _answers(self, candidate: Candidate) -> Mapping[int, Answer]:
        fitted = self._fitter and self._fitter.fit(candidate)
        return fitted.answers if fitted else self._run.board.answers[candidate]

    def _merits(self, answers: Mapping[int, Answer], rows: Sequence[int]) -> Floats:
        merits = []
        for row in rows:
            gold, answer = members(self._run.board.gold[row]), answers[row]
            chances = answer.prediction.get("probabilities") or dict.fromkeys(members(answer.label), 1.0)
            if gold:
                merits.append(2 * sum(chances.get(label, 0.0) for label in gold) / (len(gold) + sum(chances.values())))
            else:
                merits.append(0.0 if answer.label is None else 1 / (1 + sum(chances.values())))
        return np.array(merits)

    def _gain(self, one: Candidate, other: Candidate) -> tuple[float, float]:
        """The mean gain in merit of `one` over `other`, and its standard error."""
        board, seen = self._run.board, self._written_from[one] | self._written_from[other]
        rows = [row for row in board.rows if row not in seen]
        if len(rows) < 2:
            return 0.0, 0.0
        gains = self._merits(self._answers(one), rows) - self._merits(self._answers(other), rows)
        gains *= board.metric.weights([board.gold[row] for row in rows])
        return float(gains.mean()), float(gains.std(ddof=1) / len(rows) ** 0.5)

    def _beats(self, one: Candidate, other: Candidate) -> bool:
        gain, error = self._gain(one, other)
        doublings = max(0.0, math.log2(self._price(one) / self._price(other)))
        if gain <= _STANDARD_ERRORS * error + _GAIN_A_DOUBLING * doublings:
            return False
        score_of = self._run.board.score_of
        return score_of(self._answers(one)) - score_of(self._answers(other)) >= _LEAST_GAIN
