"""A compile's checked inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import dspy

from .estimate import Sizes
from .metric import Metric
from .student import Student


@dataclass(frozen=True)
class Setup:
    """With `guards`, a proposal may not exceed `max_chars` or copy a row, and a perfect score ends a search.

    Attributes:
        given: The program as the user gave it, before the method prepared it as the student.
        training_rows: How many of the student's rows are training rows. Validation rows follow them.
        train: The training rows that the models may be asked about, by index.
        choosing: The rows that candidates are scored on: the same, unless there are validation rows.
    """

    given: dspy.Module
    student: Student
    training_rows: int
    train: Sequence[int]
    choosing: Sequence[int]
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

    @property
    def has_validation_rows(self) -> bool:
        return self.training_rows < len(self.student.rows)

    @property
    def choosing_share(self) -> float:
        """Scoring a candidate, as a part of one pass over all the rows."""
        return len(self.choosing) / len(self.student.rows)
