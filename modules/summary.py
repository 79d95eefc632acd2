"""What became of the rows of a file."""

from dataclasses import dataclass, field
from pathlib import Path

import dspy

from ..lms.cost import Cost
from .shortcut import LOCAL

_SHOWN = 5
_REPLY_CHARS = 60


@dataclass
class _Rows:
    """How many rows something happened to, and why for the first few."""

    count: int = 0
    first: dict[int, str] = field(default_factory=dict)

    def add(self, number: int, why: str) -> None:
        self.count += 1
        if len(self.first) < _SHOWN:
            self.first[number] = why

    def __str__(self) -> str:
        shown = ", ".join(f"row {number} ({why})" if why else f"row {number}" for number, why in self.first.items())
        return shown + (f" and {self.count - _SHOWN:,} more" if self.count > _SHOWN else "")

    @property
    def first_reason(self) -> str:
        return next(iter(self.first.values()))


class Summary:
    """Each row is one of labelled, blank, not reached, failed and unreadable.

    Attributes:
        files: Where the rows were written.
    """

    def __init__(self) -> None:
        self.rows = self.labelled = self.to_review = self.local = 0
        self.cost = Cost()
        self.files: list[Path] = []
        self._blank, self._not_reached, self._failed = _Rows(), _Rows(), _Rows()
        self._unreadable, self._uncalibrated = _Rows(), _Rows()

    def count(self, number: int, prediction: dspy.Prediction, *, is_blank: bool, stop: Exception | None) -> None:
        """Add a row. `stop` is what has ended the job's calls, if anything has."""
        self.rows += 1
        self.to_review += prediction.needs_review
        self.local += prediction.get("answered_by") == LOCAL
        if reason := prediction.get("uncalibrated"):
            self._uncalibrated.add(number, reason)
        if prediction.error and is_blank:
            self._blank.add(number, "")
        elif stop and prediction.error == str(stop):
            self._not_reached.add(number, prediction.error)
        elif prediction.error:
            self._failed.add(number, prediction.error)
        elif (reply := prediction.get("reply")) is not None:
            self._unreadable.add(number, repr(reply[:_REPLY_CHARS]))
        else:
            self.labelled += 1

    @property
    def failed(self) -> int:
        return self._failed.count

    @property
    def not_reached(self) -> int:
        return self._not_reached.count

    @property
    def is_finished(self) -> bool:
        """Whether every row was reached, and at least half of those with a text got a label."""
        return not self.not_reached and not self._is_mostly_unlabelled

    @property
    def _is_mostly_unlabelled(self) -> bool:
        return self.labelled < max(1, self.failed + self._unreadable.count)

    def __str__(self) -> str:
        counts = [f"{self.rows:,} rows", f"{self.to_review:,} to review", f"{self.failed:,} failed"]
        if self.local:
            counts.append(f"{self.local:,} answered locally")
        others = {
            "unreadable": self._unreadable,
            "blank": self._blank,
            "not reached": self._not_reached,
            "uncalibrated": self._uncalibrated,
        }
        return ", ".join(counts + [f"{rows.count:,} {name}" for name, rows in others.items() if rows.count])

    def notes(self) -> list[str]:
        """A line on each thing that went wrong."""
        listed = {"no text": self._blank, "no answer": self._failed, "no label in the reply": self._unreadable}
        notes = [f"{lead}: {rows}" for lead, rows in listed.items() if rows.count]
        if self._uncalibrated.count:
            notes.append(f"calibration not applied: {self._uncalibrated.first_reason}")
        if self.not_reached:
            notes.append(self._not_reached.first_reason)
        elif self._is_mostly_unlabelled:
            notes.append("most rows got no label")
        return notes
