"""The account of one job: what it has spent, what it may still spend, and the answers that it already has."""

import threading
import time
from collections import defaultdict
from types import TracebackType
from typing import Any, Self

from ..errors import BudgetError, LabelwrightError
from .budget import Budget, Stopped, check_budget
from .cost import Account, Cost, Tally
from .forks import renew_in_forked_child
from .journal import Journal


class Books:
    """What a `Ledger` keeps, and all of it that a call sees.

    A call's worst case is booked before it is sent and corrected when it returns. So calls in flight cannot
    overshoot a cap together, and a job that is killed leaves its unanswered calls on the bill.
    """

    def __init__(
        self,
        budget: Budget | None = None,
        *,
        journal: Journal | None = None,
        share_cache: bool = True,
        keep_replies: bool = True,
    ) -> None:
        self.budget = check_budget(budget)
        self.share_cache, self.keep_replies = share_cache, keep_replies
        self.phase, self.round = "predict", 0
        self.journal = journal or Journal()
        self.stop: LabelwrightError | None = None
        self._start(*self.journal.spending())
        renew_in_forked_child(self)

    def _start(self, earlier: dict[Account, Tally], seconds: float) -> None:
        self._started = time.monotonic() - seconds
        self._spent = defaultdict(Tally, earlier)
        self._listed: dict[Account, Tally] = defaultdict(Tally)
        self._total = Tally.sum(earlier.values())
        self._in_flight = 0
        self._claimed: set[str] = set()
        self._lock = threading.RLock()

    def after_fork(self) -> None:
        """A child counts only its own calls. It may make none under a cap, which every child could spend again."""
        self._start({}, self.seconds)
        if any(cap is not None for cap in (self.budget.usd, self.budget.tokens, self.budget.calls)):
            self.halt(BudgetError("a budget cannot be shared with a forked process; make a Ledger in each process"))

    @property
    def cost(self) -> Cost:
        with self._lock:
            return Cost(dict(self._spent), dict(self._listed))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def account(self, model: str) -> Account:
        return Account(model, self.phase, self.round)

    def halt(self, cause: LabelwrightError) -> LabelwrightError:
        """Refuse all further calls. The first cause stands."""
        with self._lock:
            self.stop = self.stop or cause
            return self.stop

    def check(self) -> None:
        """Raise the cause if the job has stopped or run out of time."""
        if self.budget.seconds is not None and self.seconds >= self.budget.seconds:
            self.halt(self.out_of(f"seconds={self.budget.seconds}"))
        if self.stop:
            raise self.stop.with_traceback(None)

    def out_of(self, cap: str) -> Stopped:
        which = "default budget" if self.budget.is_default(cap.partition("=")[0]) else "budget"
        return Stopped("budget", f"stopped at the {which} ({cap}); a larger budget goes further")

    def claim(self, key: str) -> bool:
        """Become the only caller that fetches this answer; False while another does."""
        with self._lock:
            is_free = key not in self._claimed
            self._claimed.add(key)
            return is_free

    def unclaim(self, key: str) -> None:
        with self._lock:
            self._claimed.discard(key)

    def reserve(self, account: Account, worst: Tally) -> bool:
        """Book a call's worst case. False means that it may fit once the calls in flight have returned."""
        with self._lock:
            self.check()
            if cap := self.budget.exceeded_by(self._total.plus(worst)):
                if self._in_flight:
                    return False
                raise self.halt(self.out_of(cap))
            self._in_flight += 1
            self._book(account, worst)
        try:
            self.journal.write()
        except BaseException:
            self._release(account, Tally().minus(worst))
            raise
        return True

    def settle(self, account: Account, worst: Tally, actual: Tally, reply: tuple[str, Any] | None = None) -> None:
        self._release(account, actual.minus(worst), reply)
        self.journal.write()

    def _release(self, account: Account, correction: Tally, reply: tuple[str, Any] | None = None) -> None:
        with self._lock:
            self._in_flight -= 1
            self._book(account, correction, reply)

    def keep(self, account: Account, reply: tuple[str, Any]) -> None:
        """Store a reply that cost nothing."""
        with self._lock:
            self._book(account, Tally(), reply)
        self.journal.write()

    def use(self, account: Account, listed: Tally) -> None:
        """Add an answer to the list-price bill."""
        with self._lock:
            self._listed[account] = self._listed[account].plus(listed)

    def _book(self, account: Account, change: Tally, reply: tuple[str, Any] | None = None) -> None:
        self._spent[account] = self._spent[account].plus(change)
        self._total = self._total.plus(change)
        self.journal.note(account, self._spent[account], self.seconds, reply)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.halt(Stopped("interrupted", "the job has ended"))
        self.journal.close()
