"""Caps on what a job may use."""

from dataclasses import dataclass, replace
from typing import Any, Self

import dspy

from ..errors import BudgetError, DataError, LabelwrightError
from .cost import Tally
from .endpoint import endpoint_behind
from .prices import Price, check_amount

_DEFAULT_CAPS = {"usd": 5, "calls": 20_000}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Hard caps over all models, retries included.

    A cap that is left out does not apply, except that a compile keeps its default $5 and 20,000 calls until `usd` or
    `calls` is given. A call is sent only if its worst case still fits, so a job stops a little under a dollar or
    token cap.
    """

    usd: float | None = None
    tokens: int | None = None
    calls: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.caps.items():
            check_amount(name, value)

    @property
    def caps(self) -> dict[str, Any]:
        """Those that apply."""
        every = {"usd": self.usd, "tokens": self.tokens, "calls": self.calls, "seconds": self.seconds}
        return {name: cap for name, cap in every.items() if cap is not None}

    def is_default(self, name: str) -> bool:
        """Whether this cap was not the user's choice."""
        return False

    def check_priced(self, lm: dspy.BaseLM) -> None:
        """Refuse a model that the dollar cap could not hold."""
        if self.usd is not None:
            self.check_price(lm.model, endpoint_behind(lm).price)

    def check_price(self, model: str, price: Price | None) -> None:
        """A default dollar cap covers only the models that have a price."""
        if self.usd is not None and price is None and not self.is_default("usd"):
            raise BudgetError(
                f"a dollar cap needs a price, and none is known for {model}. Give one with with_price() or "
                "--price, or cap tokens or calls instead."
            )

    def exceeded_by(self, tally: Tally) -> str | None:
        """The cap that `tally` breaks, as it would be typed."""
        used = {"calls": tally.calls, "tokens": tally.tokens, "usd": tally.picodollars / 1e12}
        for name, amount in used.items():
            if (cap := getattr(self, name)) is not None and amount > cap:
                return f"{name}={cap}"
        return None

    def less(self, used: Tally, seconds: float = 0) -> Self:
        amounts = {"calls": used.calls, "tokens": used.tokens, "usd": used.picodollars / 1e12, "seconds": seconds}
        return replace(self, **{name: max(0, cap - amounts[name]) for name, cap in self.caps.items()})

    def share(self, parts: int) -> Self:
        caps = {name: cap // parts if name in ("calls", "tokens") else cap / parts for name, cap in self.caps.items()}
        return replace(self, **caps)

    def within(self, other: "Budget") -> "Budget":
        """The tighter of each cap."""
        caps = self.caps | {name: min(cap, self.caps.get(name, cap)) for name, cap in other.caps.items()}
        chosen = {name for each in (self, other) for name in each.caps if not each.is_default(name)}
        return _WithDefaults(**caps, defaults=frozenset(caps.keys() - chosen))


@dataclass(frozen=True, kw_only=True)
class _WithDefaults(Budget):
    defaults: frozenset[str]

    def is_default(self, name: str) -> bool:
        return name in self.defaults


def check_budget(budget: Budget | None) -> Budget:
    if not isinstance(budget, Budget | None):
        raise DataError(f"budget must be a Budget, such as Budget(usd=1); got {budget!r}")
    return budget or Budget()


def with_defaults(budget: Budget | None) -> Budget:
    """The caps of a compile or a comparison. Each of the user's replaces only its own default."""
    given = check_budget(budget)
    missing = {name: cap for name, cap in _DEFAULT_CAPS.items() if name not in given.caps}
    return given.within(_WithDefaults(**missing, defaults=frozenset(missing)))


class Stopped(LabelwrightError):
    """A job may send no more calls. `reason` is "budget" or "interrupted"."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
