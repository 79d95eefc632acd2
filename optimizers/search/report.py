"""What a compile did, and what it cost."""

import datetime
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ...fitting.intervals import Gain
from ...lms.cost import Cost, dollars
from ...modules.evaluation import Evaluation, gain_between
from .distillation import Distillation

if TYPE_CHECKING:
    import pandas as pd


class RowBill(NamedTuple):
    """A production cost: tokens in and out for one row, and dollars for 1,000 if the price is known."""

    tokens: float
    usd_per_1000: float | None

    def __str__(self) -> str:
        money = f", {dollars(self.usd_per_1000)} for 1,000 rows" if self.usd_per_1000 else ""
        return f"{self.tokens:,.0f} tokens a row{money}"


@dataclass(frozen=True, repr=False)
class Report:
    """`compiled.report`.

    Attributes:
        stop_reason: "done", "perfect", "no_improvement", "no_errors", "budget", "interrupted", "worse" or "refused".
        scored_on: "training" or "validation". Either way these rows chose the prompt, so the scores flatter it.
        seed_score, best_score: None if the run stopped before the seed had answered every row.
        seed_bill, bill: The production cost of the seed and of the result, from their answers to those rows.
        training_texts: How many labelled rows' texts the result holds, and so its saved file.
        precision: The one that the result is meant to vouch for.
        seed_evaluation, evaluation: The seed's and the result's answers to those rows.
        held_out_before, held_out_after: The student's and the result's answers to `testset`, if it was given and
            paid for. Their calls are the "evaluate" phase of `cost`.
        folds: If not 0, those figures are cross-validated over so many folds of the training rows.
        model, model_before: The task model; and, if it is another, the one that gave `held_out_before`.
        review_below: The confidence below which a row needs review, if a precision is vouched for.
        rejected: The result, if `testset` showed it to be worse. `compile` then returned the student as it was.
        distillation: What `Distill` found.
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
    seed_bill: RowBill | None = None
    bill: RowBill | None = None
    training_texts: int = 0
    precision: float | None = None
    seed_evaluation: Evaluation | None = None
    evaluation: Evaluation | None = None
    held_out_before: Evaluation | None = None
    held_out_after: Evaluation | None = None
    folds: int = 0
    model: str = ""
    model_before: str | None = None
    date: datetime.date = field(default_factory=datetime.date.today)
    review_below: float | None = None
    rejected: Any = None
    distillation: Distillation | None = None
    failed_rows: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    groups: dict[str, "Report"] = field(default_factory=dict)
    candidate_rows: list[dict[str, Any]] = field(default_factory=list)
    note_rows: list[dict[str, Any]] = field(default_factory=list)

    @property
    def tokens_a_row(self) -> float | None:
        return self.bill and self.bill.tokens

    @property
    def usd_per_1000_rows(self) -> float | None:
        return self.bill and self.bill.usd_per_1000

    @property
    def tested_by(self) -> str:
        return "cross-validated" if self.folds else "held-out"

    @property
    def gain(self) -> Gain | None:
        """The change in held-out weighted F1."""
        before, after = self.held_out_before, self.held_out_after
        return gain_between(before, after) if before and after else None

    @property
    def is_finished(self) -> bool:
        return self.stop_reason not in ("budget", "interrupted", "worse")

    @property
    def review_share(self) -> float | None:
        """The share of rows that need review: of the held-out rows if there are any."""
        shown = self.evaluation if self.folds else self.held_out_after or self.evaluation
        return shown.review_share if shown else None

    @property
    def recall(self) -> "pd.DataFrame":
        """Each label's rows, and its recall before and after: on the held-out rows if there are any."""
        import pandas as pd

        before, after = self.held_out_before, self.held_out_after
        if not (before and after):
            before, after = self.seed_evaluation, self.evaluation
        if not (before and after):
            return pd.DataFrame(columns=["rows", "before", "after"])
        table = after.per_label.rename(columns={"recall": "after"}).assign(before=before.per_label.recall)
        return table.loc[table.rows > 0, ["rows", "before", "after"]]

    @property
    def candidates(self) -> "pd.DataFrame":
        """Every candidate. `score` is NaN unless it covers all the rows; `status` says why."""
        import pandas as pd

        numbers = dict.fromkeys(["score", "list_usd", "tokens_a_row", "usd_per_1000_rows"], float)
        table = pd.DataFrame(self.candidate_rows)
        return table if table.empty else table.astype({"parent": "Int64", **numbers})

    @property
    def notes(self) -> "pd.DataFrame":
        """The critiques, causes, patterns and decisions behind the changes, by round."""
        import pandas as pd

        return pd.DataFrame(self.note_rows, columns=["round", "candidate", "kind", "text"])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        scores = " to ".join("unscored" if s is None else f"{s:.3f}" for s in (self.seed_score, self.best_score))
        parts = [f"{self.method}: {self.scored_on} {self.metric} {scores}", self.stop_reason, str(self.cost)]
        if self.distillation:
            parts.append(str(self.distillation).removesuffix("."))
        if self.bill:
            parts.append(f"in production from {self.seed_bill} to {self.bill}")
        if self.precision and self.review_share is not None:
            parts.append(f"{self.review_share:.0%} of rows need review")
        return f"Report({'; '.join(parts)}; holds {self.training_texts:,} training texts)"
