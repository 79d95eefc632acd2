"""Rows that between them cover a set of vectors."""

import warnings

import numpy as np

from .arrays import Codes, Vectors, unit


def centres_of(vectors: Vectors, count: int, seed: int) -> Vectors:
    """At most `count` k-means centres, at length 1."""
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # an empty cluster keeps its starting point
        start = vectors[np.random.default_rng(seed).permutation(len(vectors))[:count]]
        return unit(kmeans2(vectors, start, iter=5, minit="matrix", check_finite=False)[0])


def diverse(vectors: Vectors, count: int, seed: int) -> Codes:
    """The places of `count` different rows, each the nearest to one centre."""
    if count >= len(vectors):
        return np.arange(len(vectors))
    is_taken = np.zeros(len(vectors), dtype=bool)
    for likeness in centres_of(vectors, count, seed) @ vectors.T:
        is_taken[np.where(is_taken, -np.inf, likeness).argmax()] = True
    return np.flatnonzero(is_taken)
