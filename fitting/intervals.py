"""How sure a difference in F1 is."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..tasks.metrics import Confusions, row_weights
from ..tasks.targets import Target

_DRAWS, _AT_ONCE = 2000, 100


class Gain(NamedTuple):
    """A difference in a metric, with its 95% interval."""

    gain: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "within noise"

    def __str__(self) -> str:
        return f"{self.gain:+.3f} (95% interval {self.low:+.3f} to {self.high:+.3f}): {self.verdict}"


def paired_gain(
    gold: Sequence[Target],
    before: Sequence[Target | None],
    after: Sequence[Target | None],
    label_shares: Mapping[str, float] | None = None,
    metric: str = "weighted_f1",
) -> Gain:
    """A bootstrap over the rows, with the same samples for both sets of answers."""
    old, new, weights = Confusions(gold, before), Confusions(gold, after), row_weights(gold, label_shares)
    generator, even = np.random.default_rng(0), np.full(len(gold), 1 / len(gold))

    def gains(counts: np.ndarray) -> np.ndarray:
        return new.metric(metric, counts * weights) - old.metric(metric, counts * weights)

    draws = [gains(generator.multinomial(len(gold), even, _AT_ONCE)) for _ in range(_DRAWS // _AT_ONCE)]
    return Gain(float(gains(np.ones((1, len(gold))))[0]), *np.quantile(draws, [0.025, 0.975]).tolist())
