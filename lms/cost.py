"""Counts of calls, tokens and dollars."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import add, sub
from typing import TYPE_CHECKING, Any, NamedTuple

from dspy.lm15 import Usage

from .prices import Price

if TYPE_CHECKING:
    import pandas as pd


class Tally(NamedTuple):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    picodollars: int = 0
    unpriced_calls: int = 0
    estimated_calls: int = 0

    @classmethod
    def of(cls, usage: Usage, price: Price | None, *, estimated: bool = False) -> "Tally":
        read, written, cached = usage.input_tokens or 0, usage.output_tokens or 0, usage.cache_read_tokens or 0
        amount = price.picodollars(read, written, cached, usage.cache_write_tokens or 0) if price else 0
        return cls(1, read, written, cached, amount, int(price is None), int(estimated))

    @classmethod
    def sum(cls, tallies: Iterable["Tally"]) -> "Tally":
        return cls(*map(sum, zip(*tallies, strict=True)))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def usd(self) -> float | None:
        return None if self.unpriced_calls else self.picodollars / 1e12

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(add, self, other))

    def minus(self, other: "Tally") -> "Tally":
        return Tally(*map(sub, self, other))

    def times(self, factor: float) -> "Tally":
        return Tally(*(round(count * factor) for count in self))


class Account(NamedTuple):
    """Where a call is booked."""

    model: str
    phase: str
    round: int


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 1 or amount == 0 else f"${amount:.{4 if amount >= 1e-3 else 7}f}"


@dataclass(frozen=True, repr=False)
class Cost:
    """A job's bill. A dollar figure is None if any of its models has no known price.

    `usd`, `calls` and the token counts are what the servers counted: cache hits are free, cached input has its own
    rate, and retries are included. `list_usd` and `list_tokens` are Eq. 2 of Choudhari et al.: every answer that
    the job used, once, at list price, wherever it came from.
    """

    spent: Mapping[Account, Tally] = field(default_factory=dict)
    listed: Mapping[Account, Tally] = field(default_factory=dict)

    @property
    def usd(self) -> float | None:
        return self.total.usd

    @property
    def calls(self) -> int:
        return self.total.calls

    @property
    def tokens(self) -> int:
        return self.total.tokens

    @property
    def input_tokens(self) -> int:
        return self.total.input_tokens

    @property
    def output_tokens(self) -> int:
        return self.total.output_tokens

    @property
    def estimated(self) -> bool:
        """Whether a call reported no usage and was charged its worst case."""
        return self.total.estimated_calls > 0

    @property
    def list_usd(self) -> float | None:
        return self.list_total.usd

    @property
    def list_tokens(self) -> int:
        return self.list_total.tokens

    @property
    def total(self) -> Tally:
        return Tally.sum(self.spent.values())

    @property
    def list_total(self) -> Tally:
        return Tally.sum(self.listed.values())

    def plus(self, other: "Cost") -> "Cost":
        def both(one: Mapping[Account, Tally], another: Mapping[Account, Tally]) -> dict[Account, Tally]:
            return {key: one.get(key, Tally()).plus(another.get(key, Tally())) for key in {**one, **another}}

        return Cost(both(self.spent, other.spent), both(self.listed, other.listed))

    def since(self, earlier: "Cost") -> "Cost":
        def added(now: Mapping[Account, Tally], then: Mapping[Account, Tally]) -> dict[Account, Tally]:
            return {key: tally.minus(then.get(key, Tally())) for key, tally in now.items() if tally != then.get(key)}

        return Cost(added(self.spent, earlier.spent), added(self.listed, earlier.listed))

    def by(self, *keys: str) -> "pd.DataFrame":
        """The bill grouped by any of "model", "phase" and "round" (all three by default). NaN is an unknown price."""
        import pandas as pd

        keys = keys or Account._fields
        groups: dict[tuple[Any, ...], list[Tally]] = {}
        for side, tallies in enumerate([self.spent, self.listed]):
            for account, tally in tallies.items():
                pair = groups.setdefault(tuple(getattr(account, key) for key in keys), [Tally(), Tally()])
                pair[side] = pair[side].plus(tally)
        counts = ["calls", "input_tokens", "output_tokens", "cached_input_tokens", "estimated_calls", "usd"]
        rows = [
            [*group, *(getattr(spent, name) for name in counts), listed.tokens, listed.usd]
            for group, (spent, listed) in sorted(groups.items())
        ]
        frame = pd.DataFrame(rows, columns=[*keys, *counts, "list_tokens", "list_usd"])
        return frame.astype({"usd": float, "list_usd": float})

    def __repr__(self) -> str:
        text = f"{self.calls:,} calls, {self.tokens:,} tokens, "
        text += "price unknown" if self.usd is None else dollars(self.usd)
        if self.estimated:
            text += " (calls that reported no usage are charged their worst case)"
        if self.list_usd and self.list_usd != self.usd:
            text += f"; {dollars(self.list_usd)} at list price"
        return text
