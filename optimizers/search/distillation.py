"""What distilling found."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Point(NamedTuple):
    """One way to divide rows between the student and the model. `weighted_f1` is None with no labelled rows."""

    sent_share: float
    agreement: float
    weighted_f1: float | None
    tokens_a_row: float
    usd_a_million: float | None


@dataclass(frozen=True)
class Distillation:
    """`report.distillation`.

    Attributes:
        promise: The agreement that was asked for.
        refusal: Why the teacher was returned as it is, if it was.
        taught_rows, sample_rows: The teacher's answers that the student learnt from, and that certified it.
        chosen, curve: On the sample and, out of fold, on the labelled rows. `curve` begins with the teacher alone.
        pays_off_after_rows: The volume at which the savings have paid for the distilling.
    """

    promise: float
    refusal: str | None = None
    taught_rows: int = 0
    sample_rows: int = 0
    chosen: Point | None = None
    curve: list[Point] = field(default_factory=list, repr=False)
    pays_off_after_rows: int | None = None

    def __str__(self) -> str:
        if self.refusal or self.chosen is None:
            return f"Not distilled: {self.refusal}"
        chosen = self.chosen
        sentences = [
            f"{chosen.sent_share:.0%} of rows go to the model, checks included.",
            f"With 95% confidence it agrees with its teacher on at least {self.promise:.1%} of fresh rows "
            f"({chosen.agreement:.1%} of a sample of {self.sample_rows:,}).",
            "Agreement is not accuracy: it repeats the teacher's mistakes.",
        ]
        if chosen.weighted_f1 is None:
            sentences.append("There were no labelled rows to measure F1 on.")
        else:
            sentences.append(
                f"Weighted F1 on the labelled rows, out of fold, is {chosen.weighted_f1:.3f}, "
                f"and the teacher's {self.curve[0].weighted_f1:.3f}."
            )
        if self.pays_off_after_rows is not None:
            sentences.append(f"The distilling has paid for itself after {self.pays_off_after_rows:,} rows.")
        return " ".join(sentences)
