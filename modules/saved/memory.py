"""The section for what a classifier remembers of its last compile."""

from typing import Self

from pydantic import FiniteFloat

from ...lms.journal import digest
from ..memory import Memory, Trial
from .pieces import Section


class TrialSection(Section):
    model: str
    stamp: str
    folds: int
    tokens_a_row: FiniteFloat | None
    usd_per_1000_rows: FiniteFloat | None
    answers: dict[str, str]


class MemorySection(Section):
    labels: list[str]
    rows: int
    labelled: dict[str, str]
    answers: dict[str, str]
    trial: TrialSection | None
    seal: str = ""

    @classmethod
    def of(cls, memory: Memory) -> Self:
        section = cls(
            labels=list(memory.labels),
            rows=memory.rows,
            labelled=dict(memory.labelled),
            answers=dict(memory.answers),
            trial=TrialSection(**memory.trial._asdict()) if memory.trial else None,
        )
        section.seal = section._digest()
        return section

    def _digest(self) -> str:
        return digest(self.model_dump(exclude={"seal"}))

    def restored(self, labels: tuple[str, ...]) -> Memory | None:
        """It only saves calls, so after an edit it is simply forgotten."""
        if self.seal != self._digest() or tuple(self.labels) != labels:
            return None
        trial = Trial(**self.trial.model_dump()) if self.trial else None
        return Memory(labels, self.rows, self.labelled, self.answers, trial)
