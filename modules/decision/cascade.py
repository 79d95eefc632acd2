"""A student that answers where it is sure, and passes the other rows on to the model."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ...fitting.arrays import Floats, Vectors, log_softmax
from ...fitting.certificate import Guesses
from ...fitting.logistic import summed_scores
from ...lms.embedders import Embedded, Embedder
from ...tasks.schema import Row
from ..evidence.familiarity import Familiarity
from ..evidence.local import LocalScores
from ..evidence.reading import Reading


def row_key(row: Row) -> str:
    return hashlib.sha256(row.shown.encode()).hexdigest()[:24]


class Remembered(NamedTuple):
    """The teacher's answer to a row that it was asked about while distilling."""

    label: str
    confidence: float | None
    needs_review: bool


@dataclass(frozen=True, eq=False, repr=False)
class Cascade:
    """
    Attributes:
        teacher: A digest of the model, prompt, settings and calibration that it learnt from. It holds for no other.
        least_margins: For each label, by how much its score must lead for the row to be answered locally.
        agreement: The share of rows on which the whole cascade was certified to agree with the teacher.
        local_share: The share of the certificate's rows that it answered locally.
        precision, review_below: As in `Calibration`, for the whole cascade.
        unvouched: With a precision, the labels that had no rows, and so always need review.
        remembered: By `row_key`.
    """

    teacher: str
    labels: tuple[str, ...]
    scorers: tuple[LocalScores, ...]
    familiarity: tuple[Familiarity, ...]
    temperature: float
    least_margins: Floats
    agreement: float
    local_share: float
    precision: float | None
    review_below: float | None
    unvouched: tuple[str, ...]
    remembered: Mapping[str, Remembered]

    @property
    def embedders(self) -> list[Embedder]:
        return [each.embedder for each in self.scorers]

    def scores(self, vectors_by: Callable[[Embedder], Vectors]) -> Floats:
        return summed_scores([each.linear for each in self.scorers], list(map(vectors_by, self.embedders)))

    def guesses(self, scores: Floats, vectors_by: Callable[[Embedder], Vectors]) -> Guesses:
        return Guesses.of(scores, np.all([each.knows(vectors_by(each.embedder)) for each in self.familiarity], axis=0))

    def probabilities(self, scores: Floats) -> Floats:
        return np.exp(log_softmax(scores / self.temperature))

    def answer(self, embedded: Embedded) -> Reading | None:
        """The student's answer to one row, if it is sure of it."""
        scores = self.scores(embedded.by)
        guesses = self.guesses(scores, embedded.by)
        if not guesses.are_local(self.least_margins)[0]:
            return None
        label = self.labels[guesses.labels[0]]
        probabilities = dict(zip(self.labels, self.probabilities(scores)[0].tolist(), strict=True))
        return Reading("", label, probabilities[label], probabilities)

    def recalled(self, answer: Remembered) -> Reading:
        """Only the chosen label's probability was kept, so the others share the rest evenly."""
        if answer.confidence is None:
            return Reading("", answer.label)
        others = dict.fromkeys(self.labels, (1 - answer.confidence) / (len(self.labels) - 1))
        return Reading("", answer.label, answer.confidence, others | {answer.label: answer.confidence})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
