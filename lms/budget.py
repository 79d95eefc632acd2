"""Caps on what a job may use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import dspy

from ..errors import BudgetError, DataError, LabelwrightError
from .cost import Tally
from .endpoint import endpoint_behind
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

    def check_priced(self, lm: dspy.BaseLM) -> None:
        """Refuse a model that the dollar cap could not hold."""
        if self.usd is not None and endpoint_behind(lm).price is None:
            raise BudgetError(
                f"a dollar cap needs a price, and none is known for {lm.model}. Give one with with_price() or "
                "--price, or cap tokens or calls instead."
            )

    def exceeded_by(self, tally: Tally) -> str | None:
        """The cap that `tally` breaks, as it would be typed."""
        used = {"calls": tally.calls, "tokens": tally.tokens, "usd": tally.picodollars / 1e12}
        for name, amount in used.items():
            if (cap := getattr(self, name)) is not None and amount > cap:
                return f"{name}={cap}"
        return None

    def _each(self, change: Callable[[str, float], Any]) -> Self:
        return replace(self, **{name: change(name, cap) for name, cap in vars(self).items() if cap is not None})

    def less(self, used: Tally, seconds: float = 0) -> Self:
        amounts = {"calls": used.calls, "tokens": used.tokens, "usd": used.picodollars / 1e12, "seconds": seconds}
        return self._each(lambda name, cap: max(0, cap - amounts[name]))

    def share(self, parts: int) -> Self:
        return self._each(lambda name, cap: cap // parts if name in ("calls", "tokens") else cap / parts)

    def within(self, other: "Budget") -> "Budget":
        """The tighter of each cap."""
        caps = {name: [c for c in (cap, getattr(other, name)) if c is not None] for name, cap in vars(self).items()}
        kind = type(self) if other.usd is None or isinstance(other, DefaultBudget) else Budget
        return kind(**{name: min(both, default=None) for name, both in caps.items()})


class DefaultBudget(Budget):
    """Caps that the user did not choose."""

    def check_priced(self, lm: dspy.BaseLM) -> None:
        """The dollar cap covers only the models that have a price."""


DEFAULT_BUDGET = DefaultBudget(usd=5, calls=20_000)


def check_budget(budget: Budget | None) -> Budget:
    if not isinstance(budget, Budget | None):
        raise DataError(f"budget must be a Budget, such as Budget(usd=1); got {budget!r}")
    return budget or Budget()


class Stopped(LabelwrightError):
    """A job may send no more calls. `reason` is "budget" or "interrupted"."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
