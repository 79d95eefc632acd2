"""Which rows need review. Where a wanted precision cannot be vouched for, all do."""

from ...errors import DataError
from ..evidence.reading import Reading
from .calibration import Calibration

UNRECORDED = 1.0
"""Stands for the precision of a file in format 1 or 2, which kept only the threshold. No later fit can reach it."""


def check_precision(precision: float | None) -> float | None:
    if precision is not None and not (isinstance(precision, float) and 0 < precision < 1):
        raise DataError(f"precision must be between 0 and 1, such as 0.95; got {precision!r}")
    return precision


def why_closed(precision: float | None, calibration: Calibration | None) -> str | None:
    """Why no row can pass under the calibration that is applied; None if rows can."""
    if precision is None:
        return None
    if calibration is None:
        return "no calibration is applied"
    if calibration.precision != precision:
        return "it was not calibrated for that precision"
    if calibration.review_below is None:
        return "its rows were too few or too often wrong, or its calibration was edited"
    return None


def is_unsure(reading: Reading, precision: float | None, calibration: Calibration | None) -> bool:
    if precision is None:
        return False
    if calibration is None or calibration.review_below is None or why_closed(precision, calibration):
        return True
    return not calibration.has_learnt(reading.label) or (reading.confidence or 0) < calibration.review_below
