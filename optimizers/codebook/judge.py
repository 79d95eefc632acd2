"""Deciding whether a change to the codebook pays, by paired comparison on rows that it was not written from."""

from collections.abc import Collection, Sequence

import numpy as np

from ..calibrate import log_probabilities
from ..search.candidate import Candidate
from ..search.fitting import Recipe
from ..search.run import Run

_RECIPE = Recipe(penalty=0.5, mix_penalty=0.5)
_FEWEST_ROWS = 10


class Judge:
    """A row's merit is the gold label's probability, or without probabilities 1 if it is right and 0 if not.

    The probability is taken after cross-validated calibration, so that a change gets no credit for what calibration
    would fix for nothing. Its logarithm would let one mislabelled row outweigh ten others.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._merits: dict[Candidate, dict[int, float]] = {}

    def merits(self, candidate: Candidate) -> dict[int, float]:
        if candidate not in self._merits:
            board = self._run.board
            if len(log_probabilities(self._run, self._run.seed)[0]) < max(_FEWEST_ROWS, len(board.rows) / 2):
                merits = {row: self._credit(candidate, row) for row in board.rows}
            else:
                merits = dict.fromkeys(board.rows, 0.0)
                rows, logs, gold = log_probabilities(self._run, candidate)
                if len(rows) >= _FEWEST_ROWS:
                    fitted = _RECIPE.cross_validate(logs, gold)[np.arange(len(gold)), gold]
                    merits.update(zip(rows, np.exp(fitted).tolist(), strict=True))
            self._merits[candidate] = merits
        return self._merits[candidate]

    def _credit(self, candidate: Candidate, row: int) -> float:
        return float(self._run.board.answers[candidate][row].label == self._run.board.gold[row])

    def glance(self, candidate: Candidate, rows: Sequence[int]) -> float:
        """The mean probability of the gold label on a few rows: a cheap sign of whether the rest are worth asking."""
        board = self._run.board
        board.play([candidate], rows)
        chances = []
        for row in board.answered(candidate, rows):
            table = board.answers[candidate][row].prediction.get("probabilities")
            chances.append(table.get(board.gold[row], 0.0) if table else self._credit(candidate, row))
        return float(np.mean(chances)) if chances and not candidate.problem else 0.0

    def better(
        self, current: Candidate, challenger: Candidate, *, sureness: float, written_from: Collection[int] = ()
    ) -> Candidate:
        """The challenger if its mean gain is above `sureness` standard errors; otherwise `current`."""
        board = self._run.board
        board.play([challenger])
        rows = [row for row in board.rows if row not in written_from]
        if board.score(challenger) is None or len(rows) < 2:
            return current
        new, old = self.merits(challenger), self.merits(current)
        gains = np.array([new[row] - old[row] for row in rows]) * board.metric.weights(
            [board.gold[row] for row in rows]
        )
        error = gains.std(ddof=1) / len(rows) ** 0.5
        is_better = gains.mean() > max(sureness * error, 1e-9)
        verdict = "kept" if is_better else "not kept"
        self._run.note(
            challenger.origin, f"{verdict}: gain {gains.mean():+.3f} ± {error:.3f} on {len(rows)} rows", challenger
        )
        return challenger if is_better else current
