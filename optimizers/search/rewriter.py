"""What the methods that rewrite an instruction, round by round, have in common."""

from typing import Any, ClassVar, Self

from ...errors import check_count
from .optimizer import Optimizer


class Rewriter(Optimizer):
    """Other arguments are those of `Optimizer`.

    Args:
        depth: The most rounds.
        guards: Whether to reject instructions that are too long or copy a training row, and to stop at a perfect
            score.
        max_chars: The longest instruction. By default the seed's length, plus 1,200, plus 100 a label.
        follow_paper: Whether to send the paper's requests and keep its beam, where the defaults cost less or suit a
            small prompt model better. `as_published` sets it.
    """

    published: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        *,
        depth: int = 5,
        guards: bool = True,
        max_chars: int | None = None,
        follow_paper: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.depth = check_count("depth", depth)
        self.guards, self.follow_paper = guards, follow_paper
        self.max_chars = None if max_chars is None else check_count("max_chars", max_chars)

    @classmethod
    def as_published(cls, **overrides: Any) -> Self:
        """The paper's algorithm and settings."""
        return cls(**{**cls.published, "guards": False, "follow_paper": True, **overrides})
