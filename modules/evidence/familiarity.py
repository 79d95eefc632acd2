"""Whether a row is like any that a student has seen."""

from dataclasses import dataclass

import numpy as np

from ...fitting.arrays import Flags, Vectors
from ...lms.embedders import Embedder


@dataclass(frozen=True, eq=False)
class Familiarity:
    """A row is familiar if its cosine to one of the centres reaches `least`."""

    embedder: Embedder
    centres: Vectors
    least: float

    def knows(self, vectors: Vectors) -> Flags:
        return np.asarray((vectors @ self.centres.T).max(1) >= self.least)
