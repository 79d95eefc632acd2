"""What a compile did, and what it cost."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from ...lms.cost import Cost
from ...modules.evaluation import Evaluation

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Report:
    """`compiled.report`.

    Attributes:
        stop_reason: "done", "perfect", "no_improvement", "no_errors", "budget" or "interrupted".
        scored_on: "training" or "validation". Either way these rows chose the prompt, so the scores flatter it.
        seed_score, best_score: None if the run stopped before the seed had answered every row.
        evaluation: The returned program's answers to those rows.
        held_out_before, held_out_after: The student's and the result's answers to `testset`, if it was given and
            paid for. Their calls are the "evaluate" phase of `cost`.
        failed_rows: Why a row got no answer, by row number. Such rows count in no score.
        warnings: What the user should know. Each was also raised as a warning.
        groups: For a `Router`, the report of each group. The scores are then means over the groups' rows.
    """

    method: str
    metric: str
    stop_reason: str
    scored_on: str
    seed_score: float | None
    best_score: float | None
    cost: Cost
    seconds: float
    seed_prompt: str
    prompt: str
    evaluation: Evaluation | None = None
    held_out_before: Evaluation | None = None
    held_out_after: Evaluation | None = None
    failed_rows: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    groups: dict[str, "Report"] = field(default_factory=dict)
    candidate_rows: list[dict[str, Any]] = field(default_factory=list)
    note_rows: list[dict[str, Any]] = field(default_factory=list)

    @property
    def candidates(self) -> "pd.DataFrame":
        """Every candidate. `score` is NaN unless it covers all the rows; `status` says why."""
        import pandas as pd

        return pd.DataFrame(self.candidate_rows).astype({"parent": "Int64", "score": float, "list_usd": float})

    @property
    def notes(self) -> "pd.DataFrame":
        """The critiques, causes, patterns and decisions behind the changes, by round."""
        import pandas as pd

        return pd.DataFrame(self.note_rows, columns=["round", "candidate", "kind", "text"])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        scores = " to ".join("unscored" if s is None else f"{s:.3f}" for s in (self.seed_score, self.best_score))
        return f"Report({self.method}: {self.scored_on} {self.metric} {scores}; {self.stop_reason}; {self.cost})"
