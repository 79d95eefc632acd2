"""Candidates, as plain data."""

from dataclasses import dataclass, field

import dspy

from ...lms.cost import Tally
from ...modules.calibration import Calibration
from ...modules.codebook import Codebook


@dataclass(frozen=True)
class Part:
    """What a candidate sets on one predictor. All but the instructions is for a `Classifier` only.

    Attributes:
        examples: Training rows to show after the student's own demos, by index, in layers.
        stand_ins: For each layer, the rows shown in its place while its own are scored, so that none sees itself.
            They have the same labels in the same order, since a model leans towards the labels that it saw last.
        clip: The most characters of each example's text to show; None for all.
    """

    instructions: str
    codebook: Codebook | None = None
    examples: tuple[tuple[int, ...], ...] = ()
    stand_ins: tuple[tuple[int, ...], ...] = ()
    calibration: Calibration | None = field(default=None, hash=False)
    clip: int | None = None


@dataclass(eq=False)
class Candidate:
    """One version of the student. `problem` says why it was never scored, or was taken out of the running."""

    id: int
    parts: tuple[Part, ...]
    parent: "Candidate | None" = None
    round: int = 0
    origin: str = "seed"
    problem: str | None = None
    spent: Tally | None = None
    """The run's list-price bill when the candidate's score was complete."""


@dataclass(frozen=True)
class Answer:
    """A candidate's answer to one row. `credit` is the value of a per-row metric, and `error` marks a failed call."""

    label: str | None
    prediction: dspy.Prediction = None
    credit: float = 0.0
    error: str | None = None
