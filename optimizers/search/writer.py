"""Asking the prompt model, within the budget."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from ...errors import RowError
from ...lms.cost import Tally
from ...lms.ledger import Ledger
from ...lms.threads import in_order
from ...modules.programs import clone
from .allowance import Allowance
from .guards import CopyGuard
from .proposals import PlainAdapter, Unusable
from .record import Record
from .setup import Setup

_DIRECTIONS_BYTES = _REPLY_BYTES = 400

Requests = Sequence[Mapping[str, Any]]


class Writer:
    def __init__(self, setup: Setup, record: Record, ledger: Ledger, allowance: Allowance) -> None:
        self._setup, self._record, self._ledger, self._allowance = setup, record, ledger, allowance
        self._model = ledger.track(setup.prompt_model)
        self._asked = 0

    def ask(
        self, module: dspy.Module, requests: Requests, temperature: float, not_echoing: str, kept_back: Tally
    ) -> list[str]:
        """See `Run.ask`. Requests are dropped from the end if they would leave less than `kept_back`."""
        count, ledger = self._affordable(requests, kept_back), self._ledger
        ledger.phase, ledger.round = "propose", self._record.round
        first, self._asked = self._asked, self._asked + len(requests)
        directions = CopyGuard(not_echoing.splitlines(), allowed="")

        def reply(index: int) -> str | RowError:
            options = {"rollout_id": f"{self._setup.seed}/{first + index}", "max_tokens": self._setup.reply_tokens}
            own = clone(module)
            for predictor in own.predictors():
                lm = ledger.track(predictor.lm) if predictor.lm else self._model
                predictor.lm = lm.copy(temperature=temperature, **options)
            try:
                with dspy.context(adapter=PlainAdapter(), lm=self._model.copy(**options)):
                    text = str(own(**requests[index]).values()[-1] or "").strip()
                return Unusable("repeats its directions") if directions.copies(text) else text
            except RowError as error:
                return error
            except AdapterParseError:
                return Unusable("malformed")

        replies = list(in_order(reply, range(count), self._setup.threads, ledger))
        for each in replies:
            if isinstance(each, RowError):
                self._record.note("unusable reply", str(each))
        return [each if isinstance(each, str) else "" for each in replies] + [""] * (len(requests) - count)

    def _affordable(self, requests: Requests, planned: Tally) -> int:
        for count, inputs in enumerate(requests):
            size = _DIRECTIONS_BYTES + sum(len(str(value).encode()) for value in inputs.values())
            planned = planned.plus(self._setup.sizes.proposal(size, _REPLY_BYTES))
            if not self._allowance.affords(planned):
                if not count:
                    raise self._allowance.refusal(planned)
                return count
        return len(requests)
