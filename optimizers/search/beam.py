"""Expand, score, select: the loop of APE, OPRO, APE-OPRO and ProTeGi."""

from abc import abstractmethod
from typing import Any, ClassVar

from ...errors import check_choice, check_count
from .candidate import Candidate
from .estimate import Work
from .rewriter import Rewriter
from .run import Run
from .selectors import SELECTORS, Selector
from .setup import Setup

BEAM = 3


class BeamSearch(Rewriter):
    """Subclass this and write `propose`. Other arguments are those of `Rewriter`.

    Args:
        breadth: Candidates a round. The best three go on.
        selector: "race", "halving", "ucb" or "full", or a function like them.
    """

    parents_compete = True
    published: ClassVar[dict[str, Any]] = {"depth": 10, "breadth": 10, "selector": "full", "metric": "macro_f1"}

    def __init__(self, *, breadth: int = 5, selector: str | Selector = "race", **common: Any) -> None:
        super().__init__(**common)
        self.breadth = check_count("breadth", breadth)
        self.selector = selector if callable(selector) else check_choice("selector", selector, SELECTORS)

    @abstractmethod
    def propose(self, run: Run, beam: list[Candidate]) -> list[Candidate]:
        """This round's new candidates. The beam is best first."""

    def search(self, run: Run) -> None:
        selector = self.selector if callable(self.selector) else SELECTORS[self.selector]
        beam = [run.seed]
        for _ in run.rounds(self.depth):
            new = self.propose(run, beam)
            if run.has_stopped:
                return
            beam = run.select(selector, new, self.standing(run, beam), BEAM) or beam

    def standing(self, run: Run, beam: list[Candidate]) -> list[Candidate]:
        """The members of the beam that compete with this round's candidates. In the paper the seed never does."""
        if not self.parents_compete:
            return []
        return [each for each in beam if each is not run.seed] if self.follow_paper else beam

    def work(self, setup: Setup) -> tuple[Work, Work]:
        sizes, most = setup.sizes, self.depth * self.breadth
        scored = most / 2 if self.selector == "full" else 1 + most / 12
        longest = min(setup.max_chars or 6000, 4 * setup.reply_tokens)
        share = setup.choosing_share
        return (
            Work((1 + scored) * share, most, 0, 250, 30),
            Work((1 + most) * share, most, longest / 2, 800 + sizes.label_bytes + BEAM * longest / 2, longest * 0.75),
        )


def in_turn(beam: list[Candidate], count: int) -> list[Candidate]:
    """`count` parents, taking the beam's members in turn."""
    return [beam[index % len(beam)] for index in range(count)]
