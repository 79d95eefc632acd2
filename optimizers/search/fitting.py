"""Fitting a temperature, label offsets, a mix of labels and a review threshold to label probabilities."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...tasks.metrics import Floats

Codes = NDArray[np.int64]

_FOLDS = 5
_CONFIDENCE = 0.95
_TEMPERATURE_PENALTY = 0.5
_LEAST_VARIANCE = 0.25
MOST_MIXED = 200
"""Labels. A mix has a weight for every pair."""


def _log_softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


@dataclass(frozen=True)
class Fit:
    """`mix` has a row for each label's log-probability, and a column for each score that it moves."""

    temperature: float
    offsets: Floats
    mix: Floats | None = None

    def apply(self, logs: Floats) -> Floats:
        return _log_softmax(logs / self.temperature + self.offsets + (0 if self.mix is None else logs @ self.mix))


@dataclass(frozen=True)
class Recipe:
    """How to fit.

    Attributes:
        penalty: On squared offsets; None for no offsets.
        shift: Moves a fit from the training rows' label shares to those of traffic. It is known, so it is added
            afterwards, and neither fitted nor penalised.
        mix_penalty: On the squared weights by which one label's log-probability moves another's score, for each
            label; None for no such weights. They learn what a model's own mistakes mean, such as that wavering
            between "good" and "bad" stands for "neutral".
    """

    penalty: float | None
    shift: Floats | None = None
    mix_penalty: float | None = None

    def fit(self, logs: Floats, gold: Codes) -> Fit:
        """`logs` has a row for each answer and a column for each label. A label with no rows gets only zeros."""
        from scipy.optimize import minimize

        rows, labels = np.arange(len(gold)), logs.shape[1]
        free = np.unique(gold) if self.penalty is not None else gold[:0]
        mixed = free if self.mix_penalty is not None and labels <= MOST_MIXED else free[:0]
        # The mix reads how each label stands against the others, in units of that standing's usual spread.
        is_own = np.arange(labels)[:, None] == mixed
        contrast = is_own - is_own.any(1, keepdims=True) / max(len(mixed), 1)
        contrast /= max((logs @ contrast).var(0).sum() / max(len(mixed), 1), _LEAST_VARIANCE) ** 0.5
        standings = logs @ contrast
        usual = standings.mean(0)
        standings -= usual
        penalties = np.repeat(
            [_TEMPERATURE_PENALTY, self.penalty or 0, (self.mix_penalty or 0) * len(mixed)],
            [1, len(free), len(mixed) ** 2],
        )

        def unpack(values: Floats) -> tuple[float, Floats, Floats]:
            offsets, weights = np.zeros(labels), np.zeros((len(mixed), labels))
            offsets[free] = values[1 : 1 + len(free)]
            weights[:, mixed] = values[1 + len(free) :].reshape(len(mixed), len(mixed))
            return math.exp(values[0]), offsets, weights

        def loss(values: Floats) -> tuple[float, Floats]:
            temperature, offsets, weights = unpack(values)
            fitted = _log_softmax(logs / temperature + offsets + standings @ weights)
            errors = np.exp(fitted)
            errors[rows, gold] -= 1
            slopes = [[-(errors * logs).sum() / temperature], errors.sum(0)[free], standings.T @ errors[:, mixed]]
            penalised = -fitted[rows, gold].sum() + penalties @ values**2 / 2
            return penalised, np.concatenate(slopes, None) + penalties * values

        # TNC does no linear algebra of its own. L-BFGS-B's threads compete with numpy's and take three times as long.
        found = minimize(loss, np.zeros(len(penalties)), jac=True, method="TNC", options={"ftol": 1e-4})
        temperature, offsets, weights = unpack(found.x)
        offsets += (0 if self.shift is None else self.shift) - usual @ weights
        return Fit(temperature, offsets, contrast @ weights if len(mixed) else None)

    def cross_validate(self, logs: Floats, gold: Codes) -> Floats:
        """Each row's log-probabilities under a fit to the other folds. Folds are stratified."""
        folds = np.empty(len(gold), dtype=int)
        folds[np.argsort(gold, kind="stable")] = np.arange(len(gold)) % _FOLDS
        fitted = np.empty_like(logs)
        for fold in np.unique(folds):
            fitted[folds == fold] = self.fit(logs[folds != fold], gold[folds != fold]).apply(logs[folds == fold])
        return fitted


def rows_needed(precision: float) -> int:
    """The fewest rows, all answered rightly, whose lower confidence bound reaches `precision`."""
    return math.ceil(math.log(1 - _CONFIDENCE) / math.log(precision))


def review_threshold(confidence: Floats, is_right: Floats, weights: Floats, precision: float) -> float | None:
    """The lowest confidence above which precision's 95% lower bound (Clopper-Pearson) reaches `precision`."""
    from scipy.stats import beta

    order = [row for row in np.argsort(-confidence, kind="stable") if weights[row] > 0]
    confidence, is_right, weights = confidence[order], is_right[order], weights[order]
    rows = weights.cumsum() ** 2 / (weights**2).cumsum()  # unequal weights count as fewer rows
    right = rows * (weights * is_right).cumsum() / weights.cumsum()
    bounds = beta.ppf(1 - _CONFIDENCE, np.maximum(right, 1e-9), rows - right + 1)
    passing = np.flatnonzero((bounds >= precision) & (np.diff(confidence, append=-1) < 0))
    return float(confidence[passing[-1]]) if len(passing) else None
