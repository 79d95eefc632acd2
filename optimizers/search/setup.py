"""A compile's checked inputs."""

from dataclasses import dataclass

import dspy

from .estimate import Sizes
from .metric import Metric
from .student import Student


@dataclass(frozen=True)
class Setup:
    """`train` and `choosing` index the student's rows; they are the same rows unless there is a validation set.

    `max_chars` limits a proposed instruction. None turns off that limit, the check for copied rows, and stopping at
    a perfect score.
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
