"""A head that was fitted to one model's answers under one prompt, with the evidence that it reads."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...fitting.arrays import Floats
from ...fitting.head import MODEL, Evidence, Head
from ...lms.journal import digest
from ..evidence.local import LocalScores
from ..evidence.reading import Reading, model_table


@dataclass(frozen=True, eq=False)
class Calibration:
    """
    Attributes:
        model, prompt, settings: What it was fitted under: a model's name, a prompt's fingerprint and the generation
            settings. It is not applied under any other.
        reads: The model's "probabilities", or only its "vote".
        local: The other tables that the head weighs, by name.
        precision, review_below: The precision that it was asked for, and the confidence above which that was shown to
            hold; None if it could not be.
    """

    model: str
    prompt: str
    settings: Mapping[str, Any]
    labels: tuple[str, ...] = field(repr=False)
    reads: str
    head: Head = field(repr=False)
    local: Mapping[str, LocalScores] = field(default_factory=dict, repr=False)
    precision: float | None = None
    review_below: float | None = None

    @cached_property
    def fingerprint(self) -> str:
        head = self.head
        return digest([self.reads, head.weights, head.offsets.tolist(), head.shares.tolist(), self.review_below])

    def decide(self, reading: Reading, local: Mapping[str, Floats], options: Collection[str] | None) -> Reading:
        """One row's reading, corrected."""
        chosen, chances = self.head.decide(evidence_of(self.reads, self.labels, [reading], local, [options]))
        probabilities = dict(zip(self.labels, chances[0].tolist(), strict=True))
        if options is not None:
            probabilities = {letter: probabilities[letter] for letter in options}
        label = self.labels[chosen[0]]
        return Reading(reading.reply, label, probabilities[label], probabilities)

    def has_learnt(self, label: str) -> bool:
        return not self.head.unlearnt[self.labels.index(label)]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def evidence_of(
    reads: str,
    labels: tuple[str, ...],
    readings: Sequence[Reading],
    local: Mapping[str, Floats],
    options: Sequence[Collection[str] | None],
) -> Evidence:
    """What a head is given for these rows, in fitting and in serving."""
    allowed = None
    if any(letters is not None for letters in options):
        allowed = np.array([[letters is None or label in letters for label in labels] for letters in options])
    votes = np.array([labels.index(each.label or "") for each in readings])
    return Evidence({MODEL: model_table(reads, readings, labels), **local}, votes, allowed)
