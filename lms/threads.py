"""Running calls side by side."""

import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from .ledger import Ledger

Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_THREADS = 16
_AHEAD = 64
_GRACE_SECONDS = 0.5


def in_order(work: Callable[[Item], Result], items: Iterable[Item], threads: int, ledger: Ledger) -> Iterator[Result]:
    """Yield `work(item)` for each item, reading only a bounded way ahead.

    The threads are daemons that see the caller's `dspy.context`. Unlike an executor's, they do not hold up Ctrl-C,
    the ledger's deadline or the interpreter's exit while a server stalls.
    """
    jobs: queue.SimpleQueue[tuple[Any, Future[Result]] | None] = queue.SimpleQueue()
    pending: deque[Future[Result]] = deque()
    started = 0

    def serve() -> None:
        while job := jobs.get():
            if job[1].set_running_or_notify_cancel():
                try:
                    job[1].set_result(work(job[0]))
                except BaseException as error:
                    job[1].set_exception(error)

    def oldest() -> Result:
        while not pending[0].done():
            try:
                pending[0].exception(timeout=0.1)
            except TimeoutError:
                ledger.check()
        return pending.popleft().result()

    try:
        for item in items:
            pending.append(Future())
            jobs.put((item, pending[-1]))
            if started < threads:
                started += 1
                threading.Thread(target=contextvars.copy_context().run, args=(serve,), daemon=True).start()
            if len(pending) >= threads * _AHEAD:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        running = [future for future in pending if not future.cancel()]
        for _ in range(started):
            jobs.put(None)
        # Calls about to return get a moment to do so, so that they are kept and billed as they were.
        wait(running, timeout=_GRACE_SECONDS)
