"""A progress bar that shows what a job has spent."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar
from weakref import WeakSet

from tqdm.auto import tqdm

from .cost import dollars
from .forks import in_forked_child
from .ledger import Ledger


class _Bar(tqdm):
    status: Callable[[], str] = staticmethod(str)
    # DSPy empties tqdm's own set of bars, which breaks one that another thread is opening.
    _instances: ClassVar[WeakSet["_Bar"]] = WeakSet()

    @property
    def format_dict(self) -> Any:
        return {**super().format_dict, "postfix": self.status()}


@in_forked_child
def _forget_bars() -> None:
    _Bar._instances = WeakSet()
    _Bar.set_lock(threading.RLock())


@contextmanager
def progress_bar(
    ledger: Ledger, total: int | None, unit: str, show: bool | None, status: Callable[[], str] = str
) -> Iterator[Any]:
    """With `show=None` the bar appears only on a terminal or in a notebook."""

    def spent() -> str:
        cost = ledger.cost
        return f"{status()}{cost.tokens:,} tokens" + (f", {dollars(cost.usd)}" if cost.usd else "")

    with _Bar(total=total, unit=f" {unit}", disable=None if show is None else not show, leave=False) as bar:
        bar.status = spent
        yield bar
