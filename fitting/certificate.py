"""Which of a student's answers may stand in for its teacher's, with a promise on how often the two agree."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from .arrays import Codes, Flags, Floats

RISK = 0.05
"""How often a certificate may be given that does not hold."""
NEVER = 1e9
"""A margin that no row reaches."""
_TOLERATED_LOSS, _ALLOWED_LOSS = 0.2, 0.1
"""A label is endangered if more than the first part of its rows get another label locally. It is held to the second."""
_SURENESS = 0.01


@dataclass(frozen=True)
class Guesses:
    """A student's answers to some rows.

    Attributes:
        margins: How far each label's score is above the runner-up's; below 0 for a row that is unlike any seen.
    """

    labels: Codes
    margins: Floats

    @classmethod
    def of(cls, scores: Floats, is_familiar: Flags) -> "Guesses":
        second, first = np.partition(scores, -2, axis=1)[:, -2:].T
        return cls(scores.argmax(1), np.where(is_familiar, first - second, -1.0))

    def are_local(self, least_margins: Floats) -> Flags:
        """`least_margins` has one for each label."""
        return self.margins > least_margins[self.labels]

    def disagree(self, teachers: Codes) -> Flags:
        return np.asarray((self.labels != teachers).reshape(len(teachers), -1).any(1))

    def misses(self, teachers: Codes, label: int) -> tuple[Flags, Flags]:
        """The rows to which the teacher gave the label, and those of them to which the student did not."""
        return teachers == label, (teachers == label) & (self.labels != label)

    def holding_back(self, rows: Flags, label: int) -> tuple[Codes, Floats]:
        """For rows that miss the label: whose least margins would send them to the teacher, and their own margins."""
        return np.unique(self.labels[rows]), self.margins[rows]

    def plus(self, other: Self) -> Self:
        return type(self)(
            *(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class SetGuesses(Guesses):
    """For several labels a row. `distances` are how far each label's score is from 0; a row's margin is the least."""

    distances: Floats

    def are_local(self, least_margins: Floats) -> Flags:
        return np.asarray((self.distances > least_margins).all(1))

    def misses(self, teachers: Codes, label: int) -> tuple[Flags, Flags]:
        return teachers[:, label] == 1, (teachers[:, label] == 1) & (self.labels[:, label] == 0)

    def holding_back(self, rows: Flags, label: int) -> tuple[Codes, Floats]:
        return np.array([label]), self.distances[rows, label]


def rows_needed(agreement: float) -> int:
    """The smallest sample that can certify anything: one in which every local answer agrees."""
    return math.ceil(math.log(RISK) / math.log(agreement))


def certified_margin(guesses: Guesses, teachers: Codes, agreement: float) -> float:
    """The margin above which to answer locally, from a random sample that the student never saw.

    A lower margin can only add disagreements, so the exact binomial tests of all margins pass or fail in order, and
    trying them all adds no risk (Bates et al. 2021, "Distribution-free, risk-controlling prediction sets").
    """
    from scipy.stats import binom

    passing = binom.cdf(np.arange(len(teachers)), len(teachers), 1 - agreement) <= RISK
    if not passing.any():
        return NEVER
    allowed = int(passing.sum()) - 1
    wrong = np.sort(guesses.margins[guesses.disagree(teachers)])[::-1]
    return max(float(wrong[allowed]), 0.0) if allowed < len(wrong) else 0.0


def sparing_labels(least_margins: Floats, guesses: Guesses, teachers: Codes, sampled: int) -> Floats:
    """Higher margins for the labels into which another label's rows would vanish. They only add agreement.

    The first `sampled` rows are a random sample, in which two lost rows are evidence enough. The rest were chosen for
    being hard or diverse, so they count only where the loss is beyond doubt.
    """
    from scipy.stats import binom

    raised = least_margins.copy()
    for label in range(len(raised)):
        is_own, is_missed = guesses.misses(teachers, label)
        if not is_missed.any():
            continue
        is_lost = is_missed & guesses.are_local(raised)
        rows, lost = is_own[:sampled].sum(), is_lost[:sampled].sum()
        is_beyond_doubt = binom.sf(is_lost.sum() - 1, is_own.sum(), _TOLERATED_LOSS) <= _SURENESS
        if is_beyond_doubt or lost > max(1, _TOLERATED_LOSS * rows):
            # One fewer than the allowed part, since a new row may lie just above the highest that is given back.
            allowed = min(max(0, int(_ALLOWED_LOSS * rows) - 1), is_lost.sum() - 1)
            takers, margins = guesses.holding_back(is_lost, label)
            raised[takers] = np.maximum(raised[takers], np.sort(margins)[::-1][allowed])
    return raised
