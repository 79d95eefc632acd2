"""What a job over a file will cost, worked out without calling the model."""

import hashlib
import heapq
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..errors import RowError
from ..lms.cost import Tally, dollars
from ..lms.tracked import endpoint_behind, require_lm
from .classifier import Classifier
from .decision.cascade import row_key
from .decision.monitor import CHECKED_SHARE
from .router import Router
from .stages import Taken
from .token_use import TokenUse, question_bytes

SAMPLE = 4000
_PARTS = 1000


@dataclass(frozen=True)
class JobPrice:
    """`is_measured` says whether token counts rest on the model's own, as the compile saw them."""

    rows: int
    direct: Tally
    batch_usd: float | None
    is_measured: bool

    def __str__(self) -> str:
        text = f"About {self.direct.calls:,} calls and {self.direct.tokens:,} tokens for {self.rows:,} rows: "
        if self.direct.usd is None:
            text += "price unknown"
        else:
            text += f"{dollars(self.direct.usd)}, or {dollars(self.batch_usd)} through OpenAI's Batch API"
        return text if self.is_measured else f"{text} (rough: this prompt was never measured on this model)"


def price_job(program: Classifier | Router, rows: Iterable[Mapping[str, Any]], sample_size: int = SAMPLE) -> JobPrice:
    """From a random sample of the distinct rows, in constant memory. A repeated row is paid for once."""
    count, distinct, sample = _sample(rows, sample_size)
    pricers: dict[Classifier, _Pricer] = {}
    asking = embedding = Tally()
    for given in sample:
        with suppress(RowError):
            classifier = program.route(given.get("group"))
            if classifier not in pricers:
                pricers[classifier] = _Pricer(classifier)
            asked, embedded = pricers[classifier].bills(given)
            asking, embedding = asking.plus(asked), embedding.plus(embedded)
    scale = distinct / max(len(sample), 1) / _PARTS
    direct = asking.plus(embedding).times(scale)
    halved = (asking.picodollars / 2 + embedding.picodollars) * scale / 1e12
    is_measured = all(each.is_measured for each in pricers.values())
    return JobPrice(count, direct, None if direct.usd is None else halved, is_measured)


def _sample(rows: Iterable[Mapping[str, Any]], size: int) -> tuple[int, float, list[Mapping[str, Any]]]:
    """How many rows there are, about how many of them differ, and those with the smallest hashes."""
    kept: dict[int, Mapping[str, Any]] = {}
    largest: list[int] = []
    count, is_whole = 0, True
    for row in rows:
        count += 1
        mark = int.from_bytes(hashlib.blake2b(repr(row).encode(), digest_size=8).digest())
        if mark not in kept:
            kept[mark] = row
            heapq.heappush(largest, -mark)
            if len(kept) > size:
                del kept[-heapq.heappop(largest)]
                is_whole = False
    distinct = len(kept) if is_whole else min(count, (size - 1) * 2**64 / -largest[0])
    return count, distinct, list(kept.values())


class _Pricer:
    def __init__(self, classifier: Classifier) -> None:
        lm = require_lm(classifier.lm)
        self._endpoint, self._stages = endpoint_behind(lm), classifier.stages(lm.model)
        measured = classifier.token_use
        self.is_measured = measured is not None and measured.holds_for(self._stages.model, self._stages.prompt)
        self._use = measured if measured and self.is_measured else TokenUse.guessed(self._stages.prompt)

    def bills(self, given: Mapping[str, Any]) -> tuple[Tally, Tally]:
        """For the model and for the embedders, each `_PARTS` times over, so that a part of a call is not rounded."""
        taken = self._stages.take(given)
        size = len(taken.row.text.encode(errors="replace"))
        embedding = Tally.sum(each.bill(size) for each in self._stages.embedders)
        chance = self._chance_of_a_call(taken)
        asking = Tally.of(self._use.usage(question_bytes(self._stages.prompt, given)), self._endpoint.price)
        return asking.times(_PARTS * chance), embedding.times(_PARTS)

    def _chance_of_a_call(self, taken: Taken) -> float:
        if self._stages.shortcut is None:
            return 1
        cascade = self._stages.shortcut.cascade
        if row_key(taken.row) in cascade.remembered:
            return 0
        if any(each.is_paid for each in cascade.embedders):  # finding out would itself be paid for
            return 1 - cascade.local_share * (1 - CHECKED_SHARE)
        return CHECKED_SHARE if cascade.answer(taken.embedded) else 1
