"""Fitting a temperature, label offsets and a review threshold to label probabilities."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...tasks.metrics import Floats

Codes = NDArray[np.int64]

_FOLDS = 5
_CONFIDENCE = 0.95
_TEMPERATURE_PENALTY = 0.5


def _log_softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


@dataclass(frozen=True)
class Fit:
    temperature: float
    offsets: Floats

    def apply(self, logs: Floats) -> Floats:
        return _log_softmax(logs / self.temperature + self.offsets)


@dataclass(frozen=True)
class Recipe:
    """How to fit: the penalty on squared offsets (None for no offsets), and a shift that is added afterwards.

    The shift moves a fit from the training rows' label shares to those of traffic. It is known, so it is neither
    fitted nor penalised.
    """

    penalty: float | None
    shift: Floats | None = None

    def fit(self, logs: Floats, gold: Codes) -> Fit:
        """`logs` has a row for each answer and a column for each label. A label with no rows keeps an offset of 0."""
        from scipy.optimize import minimize

        free = np.unique(gold) if self.penalty is not None else gold[:0]
        rows, penalty = np.arange(len(gold)), self.penalty or 0.0
        finite = np.where(np.isfinite(logs), logs, 0.0)

        def unpack(values: Floats) -> Fit:
            offsets = np.zeros(logs.shape[1])
            offsets[free] = values[1:]
            return Fit(math.exp(values[0]), offsets)

        def loss(values: Floats) -> tuple[float, Floats]:
            fit = unpack(values)
            fitted = fit.apply(logs)
            errors = np.exp(fitted)
            errors[rows, gold] -= 1
            penalties = np.array([_TEMPERATURE_PENALTY, *[penalty] * len(free)])
            slopes = np.array([-(errors * finite).sum() / fit.temperature, *errors.sum(0)[free]])
            return -fitted[rows, gold].sum() + penalties @ values**2 / 2, slopes + penalties * values

        bounds = [(-3, 4), *[(-20, 20)] * len(free)]
        fit = unpack(minimize(loss, np.zeros(1 + len(free)), jac=True, bounds=bounds, options={"ftol": 1e-6}).x)
        return fit if self.shift is None else Fit(fit.temperature, fit.offsets + self.shift)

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
