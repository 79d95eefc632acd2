"""A head that was fitted to one model's answers under one prompt, with the evidence that it reads."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from ...fitting.arrays import Flags, Floats
from ...fitting.head import MODEL, Evidence, Head
from ...fitting.sets import CHANCES, SetHead, set_confidence
from ...lms.journal import digest
from ...tasks.targets import Target, label_set, members
from ..evidence.local import LocalScores
from ..evidence.reading import PROBABILITIES, VOTE, Reading, model_table

_LEAST_LOG_CHANCE = -12.0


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

    def has_learnt(self, target: Target | None) -> bool:
        return not any(self.head.unlearnt[self.labels.index(label)] for label in members(target))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class SetCalibration(Calibration):
    """For rows that may have several labels."""

    head: SetHead = field(repr=False)

    @cached_property
    def fingerprint(self) -> str:
        return digest([super().fingerprint, self.head.thresholds.tolist()])

    def decide(self, reading: Reading, local: Mapping[str, Floats], options: Collection[str] | None) -> Reading:
        tables = set_tables(self.reads, self.labels, [reading], local)
        chosen, chances = self.head.choose(Evidence(tables, np.zeros(1, dtype=int)))
        return set_reading(self.labels, chosen[0], chances[0])._replace(reply=reading.reply)


def set_tables(
    reads: str, labels: tuple[str, ...], readings: Sequence[Reading], local: Mapping[str, Floats]
) -> dict[str, Floats]:
    tables = {MODEL: model_table(VOTE, readings, labels), **local}
    if reads == PROBABILITIES:
        tables[CHANCES] = np.maximum(model_table(PROBABILITIES, readings, labels), _LEAST_LOG_CHANCE)
    return tables


def set_reading(labels: Sequence[str], chosen: Flags, chances: Floats) -> Reading:
    confidence = float(set_confidence(chosen[None], chances[None])[0])
    return Reading(
        "", label_set(compress(labels, chosen)), confidence, dict(zip(labels, chances.tolist(), strict=True))
    )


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
    votes = np.array([labels.index(str(each.label)) for each in readings])
    return Evidence({MODEL: model_table(reads, readings, labels), **local}, votes, allowed)
