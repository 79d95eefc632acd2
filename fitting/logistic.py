"""Logistic regression on several kinds of vector at once, with soft targets."""

from collections.abc import Sequence

import numpy as np

from .arrays import Floats, Vectors, as_saved
from .discriminant import Linear
from .links import ONE_LABEL, Link

_PENALTY = 0.05
"""On squared weights, for vectors of length 1."""
_ITERATIONS = 50
_FOLDS = 4
_MOSTLY_ZEROS = 0.25


def fit_logistic(blocks: Sequence[Vectors], targets: Floats, link: Link = ONE_LABEL) -> list[Linear]:
    """One `Linear` for each block of vectors. Their scores add up."""
    from scipy.optimize import minimize
    from scipy.sparse import csr_array

    labels = targets.shape[1]
    matrices = [csr_array(block) if (block != 0).mean() < _MOSTLY_ZEROS else block for block in blocks]
    means = [block.mean(0) for block in blocks]
    ends = np.cumsum([block.shape[1] for block in blocks])

    def unpack(values: Floats) -> tuple[list[Vectors], Vectors]:
        *weights, offsets = np.split(values.astype(np.float32).reshape(-1, labels), ends)
        # Offsets are sought for centred vectors, which takes far fewer steps.
        return weights, offsets[0] - sum(mean @ each for mean, each in zip(means, weights, strict=True))

    def loss(values: Floats) -> tuple[float, Floats]:
        weights, offsets = unpack(values)
        products = [each @ own for each, own in zip(matrices, weights, strict=True)]
        unpenalised, gaps = link.loss(offsets + np.sum(products, axis=0, dtype=float), targets)
        errors = gaps.astype(np.float32)
        total = errors.sum(0)
        slopes = [each.T @ errors - np.outer(mean, total) for each, mean in zip(matrices, means, strict=True)]
        penalised = unpenalised + _PENALTY * float(values @ values) / 2
        return penalised, np.concatenate([*slopes, total], None) + _PENALTY * values

    start, options = np.zeros((ends[-1] + 1) * labels), {"maxiter": _ITERATIONS, "maxcor": 5, "ftol": 1e-4}
    weights, offsets = unpack(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)
    return [Linear(as_saved(each), as_saved(offsets / len(weights))) for each in weights]


def summed_scores(fitted: Sequence[Linear], blocks: Sequence[Vectors]) -> Floats:
    return np.asarray(np.sum([each.scores(block) for each, block in zip(fitted, blocks, strict=True)], axis=0))


def out_of_fold_scores(blocks: Sequence[Vectors], targets: Floats, link: Link = ONE_LABEL) -> Floats:
    scores = np.zeros_like(targets)
    for held_out in link.folds(targets, _FOLDS):
        fitted = fit_logistic([block[~held_out] for block in blocks], targets[~held_out], link)
        scores[held_out] = summed_scores(fitted, [block[held_out] for block in blocks])
    return scores


def best_temperature(scores: Floats, targets: Floats, link: Link) -> float:
    """By which to divide the scores so that their probabilities best foretell the targets."""
    from scipy.optimize import minimize_scalar

    def loss(exponent: float) -> float:
        return link.loss(scores / np.exp(exponent), targets)[0]

    return float(np.exp(minimize_scalar(loss, bounds=(-2, 3), method="bounded").x))
