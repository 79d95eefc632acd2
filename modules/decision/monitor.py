"""Checking a few local answers against the model, to see whether a certified agreement still holds."""

import math
from typing import Any, Self

CHECKED_SHARE = 0.02
_CHECKED_WHEN_SUSPICIOUS = 0.25
_SUSPICION, _ALARM = math.log(50), math.log(100_000)
"""Of the evidence for a drift. Traffic that keeps the promise raises an alarm in at most 1 of 50,000 checks."""
_TEXTS_REMEMBERED = 10_000


class Monitor:
    """`classifier.monitor`. It follows all of a classifier's traffic in this process, its copies' too.

    Attributes:
        rows, local: The rows seen, and those of them that the student was sure of.
        checked, disagreed: The local answers that were put to the model, and those to which it gave another label.
        has_drifted: Whether the agreement has fallen below the promise. Every row then goes to the model.
    """

    def __init__(self, promise: float, usual_local_share: float) -> None:
        self._promise, self._usual_local_share = promise, usual_local_share
        self.reset()

    def reset(self) -> None:
        """Forget all checks, and answer locally again."""
        self.rows = self.local = self.checked = self.disagreed = 0
        self.has_drifted = False
        self._evidence = [0.0, 0.0]
        self._counted: dict[str, None] = {}

    @property
    def local_share(self) -> float:
        return (self.local + self._usual_local_share) / (self.rows + 1)

    @property
    def agreement(self) -> float | None:
        """Of the whole cascade with its teacher, as far as the checks tell; None before the first."""
        return 1 - self.local_share * self.disagreed / self.checked if self.checked else None

    def count(self, *, is_local: bool) -> None:
        self.rows += 1
        self.local += is_local

    def wants_check(self, key: str) -> bool:
        """Decided by the row's digest, so that every interface and every rerun checks the same rows."""
        share = _CHECKED_WHEN_SUSPICIOUS if max(self._evidence) > _SUSPICION else CHECKED_SHARE
        return int(key[:8], 16) < share * 16**8

    def record(self, key: str, *, agrees: bool) -> None:
        """Page's cumulative-sum test, once against twice the allowed disagreement and once against a collapse."""
        if key in self._counted:  # one text that keeps coming is one piece of evidence
            return
        if len(self._counted) >= _TEXTS_REMEMBERED:
            self._counted = {}
        self._counted[key] = None
        self.checked += 1
        self.disagreed += not agrees
        allowed = min((1 - self._promise) / max(self.local_share, 1e-9), 0.99)
        for place, feared in enumerate([min(2 * allowed, (1 + allowed) / 2), (1 + allowed) / 2]):
            ratio = (1 - feared) / (1 - allowed) if agrees else feared / allowed
            self._evidence[place] = max(0.0, self._evidence[place] + math.log(ratio))
        self.has_drifted |= max(self._evidence) > _ALARM

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        state = "drifted" if self.has_drifted else "holding"
        return f"Monitor({state}: {self.disagreed} of {self.checked} checks disagreed, over {self.rows:,} rows)"
