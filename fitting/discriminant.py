"""A linear score for each label from vectors of texts: shrunken linear discriminant analysis."""

from dataclasses import dataclass

import numpy as np

from .arrays import Codes, Floats, Vectors, as_saved, stratified_folds, unit

_SHRINKAGE = 2.0
"""Against the scatter of vectors of length 1. With few rows the scores are then close to nearest-centre ones."""
_FOLDS = 8


@dataclass(frozen=True, eq=False)
class Linear:
    """`weights` has a row for each of a vector's values, and a column for each label."""

    weights: Vectors
    offsets: Vectors

    def scores(self, vectors: Vectors) -> Floats:
        return np.asarray(vectors @ self.weights + self.offsets, dtype=float)


@dataclass(frozen=True)
class Totals:
    """Each label's sum of vectors and count of rows. Any number of rows fit in this."""

    sums: Vectors
    counts: Codes

    @classmethod
    def of(cls, vectors: Vectors, gold: Codes, labels: int) -> "Totals":
        sums = np.zeros((labels, vectors.shape[1]), dtype=np.float32)
        for label in np.unique(gold):
            sums[label] = vectors[gold == label].sum(0)
        return cls(sums, np.bincount(gold, minlength=labels))

    def plus(self, other: "Totals") -> "Totals":
        return Totals(self.sums + other.sums, self.counts + other.counts)


def fit_discriminant(vectors: Vectors, gold: Codes, others: Totals) -> Linear:
    """The labels' centres come from these rows and `others`, and the scatter around them from these rows alone."""
    totals = others.plus(Totals.of(vectors, gold, len(others.counts)))
    centres = (totals.sums / np.maximum(totals.counts, 1)[:, None]).astype(np.float32)
    middle = centres.mean(0)
    directions = unit(centres - middle).T
    weights = _against_scatter(vectors - centres[gold], directions)
    weights = as_saved(weights / np.sqrt(np.maximum((weights * directions).sum(0), 1e-9)))
    return Linear(weights, as_saved(-middle @ weights))


def _against_scatter(residuals: Vectors, directions: Vectors) -> Vectors:
    """The directions, damped along whatever varies within a label. Solved in the smaller of the two spaces."""
    rows, width = residuals.shape
    ridge = _SHRINKAGE * np.eye(min(rows, width), dtype=np.float32)
    if rows > width:
        return np.asarray(_SHRINKAGE * np.linalg.solve(residuals.T @ residuals + ridge, directions))
    explained = np.linalg.solve(residuals @ residuals.T + ridge, residuals @ directions)
    return np.asarray(directions - residuals.T @ explained)


def out_of_fold_scores(vectors: Vectors, gold: Codes, others: Totals, count: int) -> Floats:
    """The scores of the first `count` rows, each from a fit that does not hold it."""
    scores = np.zeros((count, len(others.counts)))
    for held_out in stratified_folds(gold[:count], _FOLDS):
        kept = np.concatenate([~held_out, np.ones(len(gold) - count, dtype=bool)])
        scores[held_out] = fit_discriminant(vectors[kept], gold[kept], others).scores(vectors[~kept])
    return scores
