"""Small operations on tables that have a row for each text."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Vectors = NDArray[np.float32]
Codes = NDArray[np.int64]
"""Labels, each as its place in the label list."""
Flags = NDArray[np.bool_]


def log_softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def sigmoid(scores: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -scores)))


def unit(vectors: Vectors) -> Vectors:
    """Each row at length 1. A row of zeros stays as it is."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9), dtype=np.float32)


def as_saved(values: NDArray[np.floating]) -> Vectors:
    """Rounded as a saved file rounds them, so that what is scored is what ships."""
    return values.astype(np.float16).astype(np.float32)


def even_folds(rows: int, count: int) -> list[Flags]:
    return stratified_folds(np.zeros(rows, dtype=int), count)


def stratified_folds(gold: Codes, count: int) -> list[Flags]:
    """For each fold, which rows it holds out. A label's rows are dealt to the folds in turn."""
    folds = np.empty(len(gold), dtype=int)
    folds[np.argsort(gold, kind="stable")] = np.arange(len(gold)) % count
    return [folds == fold for fold in np.unique(folds)]
