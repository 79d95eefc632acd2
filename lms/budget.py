"""Caps on what a job may use."""

from dataclasses import dataclass

from ..errors import LabelwrightError
from .cost import Tally
from .prices import check_amount


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Hard caps over all models, retries included. A cap that is left out does not apply.

    A call is sent only if its worst case still fits, so a job stops a little under a dollar or token cap.
    """

    usd: float | None = None
    tokens: int | None = None
    calls: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_amount(name, value)

    def exceeded_by(self, tally: Tally) -> str | None:
        """The cap that `tally` breaks, as it would be typed."""
        used = {"calls": tally.calls, "tokens": tally.tokens, "usd": tally.picodollars / 1e12}
        for name, amount in used.items():
            if (cap := getattr(self, name)) is not None and amount > cap:
                return f"{name}={cap}"
        return None


DEFAULT_BUDGET = Budget(usd=5, calls=20_000)


class Stopped(LabelwrightError):
    """A job may send no more calls. `reason` is "budget" or "interrupted"."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
