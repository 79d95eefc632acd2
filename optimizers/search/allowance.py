"""Planning ahead within a budget, so that the money ends on a full score and not halfway through one."""

from ...lms.budget import Stopped
from ...lms.cost import Tally
from ...lms.ledger import Ledger

_MARGIN = 1.1


class Allowance:
    """One run's part of a ledger's budget: what is left when the run starts, less `kept_back`, divided
    by the runs still to come.

    It counts answers at list price, whether or not they were stored. So a resumed run plans as the first one did.
    """

    def __init__(self, ledger: Ledger, runs_left: int, kept_back: Tally) -> None:
        self._ledger, self._runs_left, self._kept_back = ledger, runs_left, kept_back
        self._start = ledger.cost.list_total

    @property
    def used(self) -> Tally:
        return self._ledger.cost.list_total.minus(self._start)

    def _broken_cap(self, planned: Tally) -> str | None:
        padded = planned.times(_MARGIN)._replace(calls=planned.calls)
        all_runs = self.used.plus(padded).times(self._runs_left)
        return self._ledger.budget.exceeded_by(self._start.plus(self._kept_back).plus(all_runs))

    def affords(self, planned: Tally) -> bool:
        return self._broken_cap(planned) is None

    def refusal(self, planned: Tally) -> Stopped:
        return self._ledger.out_of(self._broken_cap(planned) or "")
