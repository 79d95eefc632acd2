"""A compile's checked inputs."""

from dataclasses import dataclass

import dspy

from .estimate import Sizes
from .metric import Metric
from .student import Student


@dataclass(frozen=True)
class Setup:
    """`train` and `choosing` index the student's rows; they are the same rows unless there is a validation set.

    With `guards`, a proposed instruction may not exceed `max_chars` or copy a row, and a perfect score ends the search.
    """

    student: Student
    train: range
    choosing: range
    metric: Metric
    prompt_model: dspy.BaseLM
    sizes: Sizes
    seed: int
    threads: int
    max_chars: int | None
    reply_tokens: int
    warnings: tuple[str, ...] = ()

    @property
    def guards(self) -> bool:
        return self.max_chars is not None
