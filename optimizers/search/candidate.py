"""Candidates, as plain data."""

from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self

import dspy

from ...lms.cost import Tally
from ...modules.decision.calibration import Calibration
from ...modules.questions.codebook import Codebook
from ...modules.questions.nearest import Nearest
from ...tasks.targets import Target


@dataclass(frozen=True)
class ShownRows:
    """Training rows to show after the student's own demos.

    Attributes:
        layers: Their indices, in layers of one a label.
        stand_ins: For each layer, the rows shown in its place while its own are scored, so that none sees itself.
            They have the same labels in the same order, since a model leans towards the labels that it saw last.
        clip: The most characters of each one's text to show; None for all.
    """

    layers: tuple[tuple[int, ...], ...] = ()
    stand_ins: tuple[tuple[int, ...], ...] = ()
    clip: int | None = None

    @property
    def rows(self) -> list[int]:
        return list(chain(*self.layers))

    def hiding(self, row: int) -> Self:
        pairs = zip(self.layers, self.stand_ins, strict=True)
        return replace(self, layers=tuple(others if row in own else own for own, others in pairs))


@dataclass(frozen=True)
class PredictorState:
    """What a candidate sets on one predictor. All but the instructions is for a `Classifier` only."""

    instructions: str
    codebook: Codebook | None = None
    examples: ShownRows = field(default_factory=ShownRows)
    nearest: Nearest | None = None
    calibration: Calibration | None = None


@dataclass(eq=False)
class Candidate:
    """One version of the student. `problem` says why it was never scored, or was taken out of the running."""

    id: int
    states: tuple[PredictorState, ...]
    parent: "Candidate | None" = None
    round: int = 0
    origin: str = "seed"
    problem: str | None = None
    spent: Tally | None = None
    """The run's list-price bill when the candidate's score was complete."""


@dataclass(frozen=True)
class Answer:
    """A candidate's answer to one row.

    Attributes:
        credit: The value of a per-row metric.
        error: Marks a failed call.
        bill: What the answer costs in production.
    """

    label: Target | None
    prediction: dspy.Prediction = None
    credit: float = 0.0
    error: str | None = None
    bill: Tally = field(default_factory=Tally)
