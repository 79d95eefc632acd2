"""Which unlabelled rows would teach a classifier most."""

import numpy as np

from .arrays import Codes, Floats, Vectors
from .diversity import diverse

_UNSURE_FOR_EACH_CHOSEN, _LARGEST_PART = 15, 0.3


def likeliest_of(labels: Codes, scores: Floats, most: int) -> dict[int, int]:
    """For up to `most` of these labels, the row on which each comes nearest to leading. By row."""
    leads, chosen = scores - scores.max(1, keepdims=True) + 0.1 * scores, dict[int, int]()
    for label in labels[: min(most, len(scores))].tolist():
        row = int(leads[:, label].argmax())
        chosen[row], leads[row] = label, -np.inf
    return chosen


def unsure_and_diverse(vectors: Vectors, margins: Floats, count: int, seed: int) -> Codes:
    """The least sure rows are often much alike, so this covers several times as many of them. The least sure first."""
    unsure = np.argsort(margins, kind="stable")[
        : max(count, min(_UNSURE_FOR_EACH_CHOSEN * count, int(_LARGEST_PART * len(margins))))
    ]
    return unsure[diverse(vectors[unsure], count, seed)]


def most_typical_first(vectors: Vectors, chosen: Codes) -> Codes:
    """By how many of all the rows lie nearest to each."""
    sizes = np.bincount((vectors @ vectors[chosen].T).argmax(1), minlength=len(chosen))
    return chosen[np.argsort(-sizes, kind="stable")]
