"""What a model's tokens cost, and how fast it may be called."""

import math
from dataclasses import dataclass
from typing import TypeVar

import dspy

from ..errors import DataError

LM = TypeVar("LM", bound=dspy.BaseLM)


def check_amount(name: str, value: float | None, *, zero: bool = True) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 <= value < math.inf and (zero or value)):
        raise DataError(f"{name} must be a number {'of 0 or more' if zero else 'above 0'}, got {value!r}")


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens. Input read from, or written to, a provider's cache defaults to `input`."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_amount(name, value)

    def picodollars(self, input_tokens: int, output_tokens: int, cached: int = 0, written: int = 0) -> int:
        """A whole number, so that sums are exact in any order."""
        parts = [
            (input_tokens - cached - written, self.input),
            (output_tokens, self.output),
            (cached, self.input if self.cached_input is None else self.cached_input),
            (written, max(self.input, self.cache_write or 0)),
        ]
        return sum(tokens * round(rate * 1e6) for tokens, rate in parts)


def with_price(lm: LM, *, input: float, output: float, cached_input: float | None = None) -> LM:
    """A copy of `lm` that is billed at these dollars for a million tokens."""
    priced: LM = lm.copy()
    priced.labelwright_price = Price(input, output, cached_input)
    return priced


def with_limits(lm: LM, *, requests_per_minute: float | None = None, tokens_per_minute: float | None = None) -> LM:
    """A copy of `lm` that labelwright calls no faster than this."""
    check_amount("requests_per_minute", requests_per_minute, zero=False)
    check_amount("tokens_per_minute", tokens_per_minute, zero=False)
    limited: LM = lm.copy()
    limited.labelwright_limits = (requests_per_minute, tokens_per_minute)
    return limited
