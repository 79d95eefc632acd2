"""The way around the model, for a classifier that was distilled."""

from dataclasses import dataclass
from typing import NamedTuple

from ..lms.embedders import Embedded
from ..tasks.schema import Row
from ..tasks.targets import Target, members
from .decision.cascade import Cascade, row_key
from .decision.monitor import Monitor
from .evidence.reading import Reading

LOCAL, MODEL = "local", "model"
"""Who answered a row."""


class Known(NamedTuple):
    """An answer that needs no call."""

    reading: Reading
    needs_review: bool
    answered_by: str


class Route(NamedTuple):
    """Where a row goes.

    Attributes:
        known: Its answer, if the model need not be asked.
        check: The row's key and the student's label, if the model is asked only to check it.
        is_passed_on: Whether the student looked at it and was not sure.
    """

    known: Known | None = None
    check: tuple[str, Target] | None = None
    is_passed_on: bool = False


@dataclass(frozen=True)
class Shortcut:
    cascade: Cascade
    monitor: Monitor

    def route(self, row: Row, embedded: Embedded) -> Route:
        cascade, key = self.cascade, row_key(row)
        if remembered := cascade.remembered.get(key):
            return Route(Known(cascade.recalled(remembered), remembered.needs_review, MODEL))
        if self.monitor.has_drifted or row.options is not None:
            return Route()
        reading = cascade.answer(embedded)
        if reading is None or reading.label is None:
            return Route(is_passed_on=True)
        if self.monitor.wants_check(key):
            return Route(check=(key, reading.label))
        return Route(Known(reading, self.is_unsure(reading), LOCAL))

    def is_unsure(self, reading: Reading) -> bool:
        """By the threshold that was found for the whole cascade."""
        threshold = self.cascade.review_below
        if threshold is None:
            return False
        return (reading.confidence or 0) < threshold or any(
            each in self.cascade.unvouched for each in members(reading.label)
        )
