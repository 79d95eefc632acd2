"""The section for a calibration."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import FiniteFloat

from ...errors import SavedFileError
from ...fitting.discriminant import Linear
from ...fitting.head import MODEL, Head
from ...fitting.sets import CHANCES, SetHead
from ...lms.embedders import EmbedderLike
from ...lms.journal import digest
from ..decision.calibration import Calibration, SetCalibration
from ..evidence.local import LocalScores
from ..evidence.reading import PROBABILITIES
from .pieces import Packed, Pin, Section


class LocalSection(Section):
    embedder: Pin
    weights: Packed
    offsets: Packed

    @classmethod
    def of(cls, local: LocalScores) -> Self:
        linear = local.linear
        return cls(
            embedder=Pin.of(local.embedder), weights=Packed.of(linear.weights), offsets=Packed.of(linear.offsets)
        )

    def restored(self, place: str, labels: int, embedder: EmbedderLike) -> LocalScores:
        linear = Linear(self.weights.array(place, None, labels), self.offsets.array(place, labels))
        return LocalScores(self.embedder.embedder(embedder), linear)


class LabelFit(Section):
    offset: FiniteFloat
    share: FiniteFloat
    protected: bool
    unlearnt: bool


class CalibrationSection(Section):
    model: str
    prompt: str
    settings: dict[str, Any]
    reads: Literal["probabilities", "vote"]
    precision: FiniteFloat | None
    review_below: FiniteFloat | None
    weights: dict[str, FiniteFloat]
    labels: list[str]
    fits: dict[str, LabelFit]
    thresholds: list[FiniteFloat] | None
    """One for each label, where a row may have several."""
    mix: Packed | None
    local: dict[str, LocalSection]
    seal: str = ""
    """A digest of the rest. The threshold was found for these very numbers, so an edit voids it."""

    @classmethod
    def of(cls, fit: Calibration) -> Self:
        head = fit.head
        columns = [head.offsets, head.shares, head.protected, head.unlearnt]
        lines = zip(fit.labels, *(column.tolist() for column in columns), strict=True)
        section = cls.model_validate(
            {
                **{name: getattr(fit, name) for name in ("model", "prompt", "reads", "precision", "review_below")},
                "settings": dict(fit.settings),
                "weights": dict(head.weights),
                "labels": list(fit.labels),
                "fits": {label: dict(zip(LabelFit.model_fields, line, strict=True)) for label, *line in lines},
                "thresholds": head.thresholds.tolist() if isinstance(head, SetHead) else None,
                "mix": None if head.mix is None else Packed.of(head.mix, "float32"),
                "local": {name: LocalSection.of(local) for name, local in fit.local.items()},
            }
        )
        section.seal = section._digest()
        return section

    def _digest(self) -> str:
        return digest(self.model_dump(exclude={"seal", "settings"}))

    def restored(self, multi_label: bool, embedder: EmbedderLike) -> Calibration:
        count = len(self.labels)
        if len(self.thresholds or ()) != (count if multi_label else 0):
            raise SavedFileError("damaged at calibration.thresholds: only multi_label has them, one for each label")
        tables = {MODEL, *self.local, *([CHANCES] if multi_label and self.reads == PROBABILITIES else [])}
        if self.fits.keys() != set(self.labels) or self.weights.keys() != tables:
            raise SavedFileError("damaged at calibration: it needs a fit for each label and a weight for each table")
        fits = [self.fits[label] for label in self.labels]
        head = Head(
            weights=self.weights,
            offsets=np.array([each.offset for each in fits]),
            shares=np.array([each.share for each in fits]),
            protected=np.array([each.protected for each in fits]),
            unlearnt=np.array([each.unlearnt for each in fits]),
            mix=self.mix.array("calibration.mix", count, count).astype(float) if self.mix else None,
        )
        local = {name: each.restored(f"calibration.local.{name}", count, embedder) for name, each in self.local.items()}
        threshold = self.review_below if self.seal == self._digest() else None
        kind: Any = Calibration
        if multi_label:
            kind, head = SetCalibration, SetHead(**vars(head), thresholds=np.array(self.thresholds))
        return kind(
            self.model,
            self.prompt,
            self.settings,
            tuple(self.labels),
            self.reads,
            head,
            local,
            self.precision,
            threshold,
        )
