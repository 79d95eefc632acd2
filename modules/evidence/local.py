"""Evidence that needs no call to the model: a score for each label from a row's own words."""

from dataclasses import dataclass

from ...fitting.arrays import Floats
from ...fitting.discriminant import Linear
from ...lms.embedders import Embedded, Embedder


@dataclass(frozen=True)
class LocalScores:
    embedder: Embedder
    linear: Linear

    def table(self, embedded: Embedded) -> Floats:
        return self.linear.scores(embedded.by(self.embedder))
