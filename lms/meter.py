"""What the calls for one row would cost in production, whether they were paid for now or found stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .cost import Tally

_readings: ContextVar[list[Tally] | None] = ContextVar("readings", default=None)


@contextmanager
def metered() -> Iterator[list[Tally]]:
    """Yield a list that gets a tally for each answer that this thread or task uses inside the block."""
    readings: list[Tally] = []
    token = _readings.set(readings)
    try:
        yield readings
    finally:
        _readings.reset(token)


def open_meter() -> list[Tally] | None:
    return _readings.get()
