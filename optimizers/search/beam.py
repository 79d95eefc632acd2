"""Expand, score, select: the loop of APE, OPRO, APE-OPRO and ProTeGi."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from ...errors import check_choice, check_count
from .candidate import Candidate
from .estimate import Work
from .optimizer import Optimizer
from .run import Run
from .selectors import SELECTORS, Selector
from .setup import Setup

BEAM = 3


class BeamSearch(Optimizer):
    """Subclass this and write `propose`. Other arguments are those of `Optimizer`.

    Args:
        depth: Rounds.
        breadth: Candidates a round. The best three go on.
        selector: "race", "halving", "ucb" or "full", or a function like them.
        guards: Whether to reject instructions that are too long or copy a training row, and to stop at a perfect
            score.
        max_chars: The longest instruction. By default the seed's length, plus 1,200, plus 100 a label.
    """

    parents_compete = True
    published: ClassVar[dict[str, Any]] = {"depth": 10, "breadth": 10, "selector": "full", "metric": "macro_f1"}

    def __init__(
        self,
        *,
        depth: int = 5,
        breadth: int = 5,
        selector: str | Selector = "race",
        guards: bool = True,
        max_chars: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.depth = check_count("depth", depth)
        self.breadth = check_count("breadth", breadth)
        self.selector = selector if callable(selector) else check_choice("selector", selector, SELECTORS)
        self.guards = guards
        self.max_chars = None if max_chars is None else check_count("max_chars", max_chars)

    @classmethod
    def as_published(cls, **overrides: Any) -> Self:
        """The paper's algorithm and settings."""
        return cls(**{**cls.published, "guards": False, **overrides})

    @abstractmethod
    def propose(self, run: Run, beam: list[Candidate]) -> list[Candidate]:
        """This round's new candidates. The beam is best first."""

    def search(self, run: Run) -> None:
        selector = self.selector if callable(self.selector) else SELECTORS[self.selector]
        beam = [run.seed]
        for _ in run.rounds(self.depth):
            new = self.propose(run, beam)
            if run.stop_reason != "done":
                return
            beam = run.select(selector, new, beam if self.parents_compete else [], BEAM) or beam

    def work(self, setup: Setup) -> tuple[Work, Work]:
        sizes, most = setup.sizes, self.depth * self.breadth
        scored = most / 2 if self.selector == "full" else 1 + most / 12
        longest = min(setup.max_chars or 6000, 4 * setup.reply_tokens)
        share = len(setup.choosing) / sizes.rows
        return (
            Work((1 + scored) * share, most, 0, 250, 30),
            Work((1 + most) * share, most, longest / 2, 800 + sizes.label_bytes + BEAM * longest / 2, longest * 0.75),
        )


def in_turn(beam: list[Candidate], count: int) -> list[Candidate]:
    """`count` parents, taking the beam's members in turn."""
    return [beam[index % len(beam)] for index in range(count)]
