"""The section for a distilled student."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, FiniteFloat

from ...errors import SavedFileError
from ...fitting.links import link_for
from ...lms.embedders import EmbedderLike
from ...lms.journal import digest
from ..decision.cascade import Cascade, Remembered
from ..evidence.familiarity import Familiarity
from ..evidence.lines import from_line, to_line
from .calibration import LocalSection
from .pieces import Packed, Pin, Section

_PLAIN = ("teacher", "temperature", "agreement", "local_share", "precision", "review_below")


class FamiliaritySection(Section):
    embedder: Pin
    least: FiniteFloat
    centres: Packed


class CascadeSection(Section):
    teacher: str
    agreement: Annotated[float, Field(gt=0, lt=1)]
    local_share: Annotated[float, Field(ge=0, le=1)]
    precision: FiniteFloat | None
    review_below: FiniteFloat | None
    temperature: Annotated[FiniteFloat, Field(gt=0)]
    labels: list[str]
    unvouched: list[str]
    least_margins: list[FiniteFloat]
    scorers: list[LocalSection]
    familiarity: list[FamiliaritySection]
    remembered: dict[str, str]
    """By a digest of the row: a line with its answer, its confidence, and 1 if it needs review."""
    seal: str = ""
    """A digest of the rest. The certificate was given for these very numbers."""

    @classmethod
    def of(cls, cascade: Cascade) -> Self:
        section = cls(
            **{name: getattr(cascade, name) for name in _PLAIN},
            labels=list(cascade.labels),
            unvouched=list(cascade.unvouched),
            least_margins=cascade.least_margins.tolist(),
            scorers=[LocalSection.of(each) for each in cascade.scorers],
            familiarity=[
                FamiliaritySection(embedder=Pin.of(each.embedder), least=each.least, centres=Packed.of(each.centres))
                for each in cascade.familiarity
            ],
            remembered={
                key: to_line(cascade.labels, label, chances, confidence, int(needs_review))
                for key, (label, confidence, needs_review, chances) in cascade.remembered.items()
            },
        )
        section.seal = section._digest()
        return section

    def _digest(self) -> str:
        return digest(self.model_dump(exclude={"seal"}))

    def restored(self, multi_label: bool, embedder: EmbedderLike) -> Cascade:
        if self.seal != self._digest():
            raise SavedFileError("damaged at cascade: an edit voids its certificate. Set it to null, or distill again")
        remembered = {}
        for key, line in self.remembered.items():
            label, chances, confidence, needs_review = from_line(self.labels, line)
            remembered[key] = Remembered(label, confidence, bool(needs_review), chances)
        return Cascade(
            **{name: getattr(self, name) for name in _PLAIN},
            labels=tuple(self.labels),
            link=link_for(multi_label),
            unvouched=tuple(self.unvouched),
            scorers=tuple(each.restored("cascade.scorers", len(self.labels), embedder) for each in self.scorers),
            familiarity=tuple(
                Familiarity(each.embedder.embedder(embedder), each.centres.array("cascade", None, None), each.least)
                for each in self.familiarity
            ),
            least_margins=np.array(self.least_margins),
            remembered=remembered,
        )
