"""A student that answers where it is sure, and passes the other rows on to the model."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ...fitting.arrays import Floats, Vectors
from ...fitting.certificate import Guesses
from ...fitting.links import Link
from ...fitting.logistic import summed_scores
from ...lms.embedders import Embedded, Embedder
from ...tasks.schema import Row
from ...tasks.targets import Target
from ..evidence.familiarity import Familiarity
from ..evidence.local import LocalScores
from ..evidence.reading import Reading


def row_key(row: Row) -> str:
    return hashlib.sha256(row.shown.encode()).hexdigest()[:24]


class Remembered(NamedTuple):
    """The teacher's answer to a row that it was asked about while distilling. `chances` are kept for several labels."""

    label: Target
    confidence: float | None
    needs_review: bool
    chances: Mapping[str, float] | None = None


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
    link: Link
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
        is_familiar = np.all([each.knows(vectors_by(each.embedder)) for each in self.familiarity], axis=0)
        return self.link.guesses(scores, is_familiar)

    def probabilities(self, scores: Floats) -> Floats:
        return self.link.probabilities(scores / self.temperature)

    def answer(self, embedded: Embedded) -> Reading | None:
        """The student's answer to one row, if it is sure of it."""
        scores = self.scores(embedded.by)
        guesses = self.guesses(scores, embedded.by)
        if not guesses.are_local(self.least_margins)[0]:
            return None
        label, chances = self.link.target(guesses.labels[0], self.labels), self.probabilities(scores)
        probabilities = dict(zip(self.labels, chances[0].tolist(), strict=True))
        return Reading("", label, float(self.link.confidence(chances)[0]), probabilities)

    def recalled(self, answer: Remembered) -> Reading:
        """Only the chosen label's probability was kept, so the others share the rest evenly."""
        if answer.chances is not None:
            return Reading("", answer.label, answer.confidence, {**dict.fromkeys(self.labels, 0.0), **answer.chances})
        if answer.confidence is None or not isinstance(answer.label, str):
            return Reading("", answer.label, answer.confidence)
        others = dict.fromkeys(self.labels, (1 - answer.confidence) / (len(self.labels) - 1))
        return Reading("", answer.label, answer.confidence, others | {answer.label: answer.confidence})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
