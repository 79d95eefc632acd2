"""The embedded model's replies, kept on disk with the time that each took."""

import functools
import math
import threading
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import diskcache

from labelwright.lms.endpoint import request_to_dict, response_from_dict, response_to_dict
from labelwright.lms.journal import digest

CACHE = Path(__file__).resolve().parent.parent / ".cache"

_caller = threading.local()
_asking = defaultdict(threading.Lock)


@functools.cache
def _time_the_passes():
    """Runs share forward passes, so each pass's time is split among its sequences by the tokens that they had in it."""
    from labelwright.lms.local.batcher import Batcher
    from labelwright.lms.local.runners import PackedRunner

    submit, run = Batcher.submit, PackedRunner._run

    def noted_submit(self, sequence, steps):
        sequence.seconds, _caller.sequence = 0.0, sequence
        return submit(self, sequence, steps)

    def timed_run(self, work):
        started, logits = time.perf_counter(), run(self, work)
        tokens = {sequence: len(sequence.slots) - start for sequence, start in work}
        a_token = (time.perf_counter() - started) / sum(tokens.values())
        for sequence, count in tokens.items():
            sequence.seconds += count * a_token
        return logits

    Batcher.submit, PackedRunner._run = noted_submit, timed_run


def timed_reply(engine, request):
    with _asking[None]:
        _time_the_passes()
    return response_to_dict(engine.complete(request)), _caller.sequence.seconds


class StoredEngine:
    """Sits below the ledger, which still counts each stored reply as a call.

    A sampled request is stored by how often this engine has seen it, so a repeat differs and a rerun does not.
    """

    supports_response_schema = True

    def __init__(self, lm, stream, alternatives=None):
        self._engine, self._stream, self._alternatives = lm.engine, stream, alternatives
        self.supported_params = lm.engine.supported_params
        self._replies = diskcache.Cache(CACHE / "replies", size_limit=2**34)
        self._seen = {}
        self._seconds = {}

    @property
    def minutes(self):
        """The model's time for the distinct requests so far, whether their replies were stored or new."""
        return sum(self._seconds.values()) / 60

    def complete(self, request):
        key = digest(request_to_dict(request))
        if request.config.temperature:
            self._seen.setdefault(key, []).append(turn := object())
            key = f"{key} {self._stream} {self._seen[key].index(turn)}"
        with _asking[key]:
            if key not in self._replies:
                reply, self._replies[f"{key} seconds"] = timed_reply(self._engine, request)
                self._replies[key] = reply
        self._seconds[key] = self._replies.get(f"{key} seconds", math.nan)
        return self._withholding(response_from_dict(self._replies[key]))

    def _withholding(self, response):
        if self._alternatives is None or not response.logprobs:
            return response
        tokens = tuple(replace(token, top=token.top[: self._alternatives]) for token in response.logprobs)
        return replace(response, logprobs=tokens if self._alternatives else None)

    def __deepcopy__(self, memo):
        return self
