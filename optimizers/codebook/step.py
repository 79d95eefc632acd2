"""What a step of `CodebookSearch` is, and what it works with."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from ...lms.cost import Tally
from ...modules.questions.codebook import Codebook
from ..calibration.material import Material
from ..search.candidate import Candidate, PredictorState
from ..search.estimate import TYPICAL, Work
from ..search.run import Run
from ..search.setup import Setup
from .judge import Judge


@dataclass(frozen=True)
class Limits:
    """See `CodebookSearch`."""

    max_prompt_tokens: int
    max_demos: int | None

    @property
    def prompt_bytes(self) -> float:
        return self.max_prompt_tokens * TYPICAL


@dataclass(frozen=True)
class Search:
    run: Run
    material: Material
    judge: Judge
    limits: Limits

    def codebook(self, candidate: Candidate) -> Codebook:
        book = candidate.states[self.material.place].codebook
        assert book is not None
        return book

    def room(self, state: PredictorState) -> float:
        """The bytes by which the fixed text may still grow; negative if it is too long."""
        states = list(self.run.seed.states)
        states[self.material.place] = state
        classifier = self.run.setup.student.build(states).predictors()[self.material.place]
        return self.limits.prompt_bytes - len(classifier.prompt.encode())

    def can_pay(self, passes: float = 1, growth: float = 0, besides: Tally | None = None) -> bool:
        """As `Run.affords`. A step that is left out for want of money marks the run."""
        if not self.run.affords(passes, growth, besides):
            self.run.stop("budget")
            return False
        return True


class Step(ABC):
    """Proposes a change to the prompt, and hands it to the judge."""

    name: ClassVar[str]

    @abstractmethod
    def run(self, search: Search) -> None: ...

    def work(self, setup: Setup, limits: Limits) -> tuple[Work, Work]:
        """The least and the most that `run` is likely to do: unless a step says more, to score one candidate."""
        return Work(0), Work(setup.choosing_share, growth=limits.prompt_bytes)


@dataclass(frozen=True)
class Calibration(Step):
    """Has every prompt judged with a head fitted to it, and the winner shipped with its head. It costs no calls."""

    name = "calibration"

    def run(self, search: Search) -> None:
        """The judge does the fitting."""

    def work(self, setup: Setup, limits: Limits) -> tuple[Work, Work]:
        return Work(0), Work(0)
