"""One worker thread that merges concurrent requests into shared forward passes."""

import atexit
import queue
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future

import torch

from ..forks import abandon, renew_in_forked_child
from .runners import PackedRunner, PlainRunner, Sequence

Steps = Generator[None, torch.Tensor, None]
"""Pauses whenever it needs the logits that follow its sequence, and appends the tokens that it picks."""

_GATHER_SECONDS = 0.004


class Batcher:
    def __init__(self, new_runner: Callable[[], PackedRunner | PlainRunner]) -> None:
        self._new_runner = new_runner
        self._reset()
        renew_in_forked_child(self)
        # Python aborts if a daemon thread is inside torch at exit, so let the pass end and start no other.
        atexit.register(lambda: self._in_pass.acquire())

    def _reset(self) -> None:
        self._runner: PackedRunner | PlainRunner | None = None
        self._waiting: queue.SimpleQueue[tuple[Sequence, Steps, Future[None]]] = queue.SimpleQueue()
        self._in_pass, self._starting = threading.Lock(), threading.Lock()

    def after_fork(self) -> None:
        """The child keeps the weights. It has no worker, and the runner's cache may have been half written."""
        abandon(self._runner)
        self._reset()

    def submit(self, sequence: Sequence, steps: Steps) -> Future[None]:
        """Run `steps` to its end. Cancelling the future drops the sequence at the next pass."""
        with self._starting:
            if self._runner is None:
                self._runner = self._new_runner()
                threading.Thread(target=self._work, args=(self._runner,), name="labelwright-model", daemon=True).start()
        future: Future[None] = Future()
        try:
            next(steps)
        except StopIteration:
            future.set_result(None)
        else:
            self._waiting.put((sequence, steps, future))
        return future

    def _work(self, runner: PackedRunner | PlainRunner) -> None:
        live: dict[Sequence, tuple[Steps, Future[None]]] = {}
        while True:
            while len(live) < runner.sizes.sequences:
                try:
                    sequence, steps, future = self._waiting.get(timeout=_GATHER_SECONDS if live else None)
                except queue.Empty:
                    break
                live[sequence] = (steps, future)
            live = {sequence: job for sequence, job in live.items() if not job[1].cancelled()}
            if live:
                with self._in_pass, torch.inference_mode():
                    self._advance(runner, live)
                time.sleep(0)

    def _advance(self, runner: PackedRunner | PlainRunner, live: dict[Sequence, tuple[Steps, Future[None]]]) -> None:
        try:
            for sequence, logits in runner.advance(list(live)).items():
                try:
                    live[sequence][0].send(logits)
                except StopIteration:
                    if (future := live.pop(sequence)[1]).set_running_or_notify_cancel():
                        future.set_result(None)
        except Exception as error:
            while live:
                if (future := live.popitem()[1][1]).set_running_or_notify_cancel():
                    future.set_exception(error)
