"""The life of one call: stored answers, pacing, budget, retries and concessions, for threads and async alike."""

import asyncio
import json
import time
from collections.abc import Generator
from contextlib import closing
from typing import Any

import dspy
from dspy.lm15 import RefusalPart, Request, Response, Usage

from ..errors import ModelError, RowError, RunFolderError
from . import quirks
from .books import Books
from .cost import Tally
from .dspy_private import request_to_dict, response_from_dict, response_to_dict
from .endpoint import Endpoint
from .faults import Fault
from .journal import digest

Steps = Generator[Request | float, Any, Response]
"""Yields a request to send or seconds to sleep. It is sent the response or the error, and returns the answer."""

_TEMPLATE_TOKENS, _TURN_TOKENS = 300, 16
_ROWS_BEFORE_STOPPING = 3


def request_text(request: Request) -> list[str]:
    """Every piece of a request that a server may count as input."""
    pieces = [part for message in request.messages for part in message.parts]
    texts = [getattr(part, "text", None) or repr(part) for part in [*pieces, *request.tools]]
    return [str(request.system or ""), *texts, json.dumps(request.config.response_format or "", ensure_ascii=False)]


def worst_usage(request: Request) -> Usage:
    """No tokeniser makes more than a token of a byte. The margins cover what a chat template adds."""
    size = sum(len(text.encode(errors="replace")) + _TURN_TOKENS for text in request_text(request)) + _TEMPLATE_TOKENS
    return Usage(input_tokens=size, output_tokens=quirks.reply_limit(request), cache_write_tokens=size)


class Call:
    """One question to a model. `run` and `arun` raise RowError, ModelError or, on a ledger, Stopped.

    Args:
        rollout: Tells apart requests that are alike but should each get their own answer.
        cache: Whether DSPy's cache may be used, if the ledger allows it too.
        key: A digest of the request, if the caller has a quicker way to one.
        needs_schema: Whether the request makes no sense without its response schema.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        request: Request,
        ledger: Books | None = None,
        *,
        rollout: Any = None,
        cache: bool = False,
        key: Any = None,
        needs_schema: bool = False,
    ) -> None:
        self._endpoint, self._request, self._ledger = endpoint, request, ledger
        self._needs_schema = needs_schema
        if ledger:
            is_kept = ledger.keep_replies
            self._key = digest([endpoint.identity, key or request_to_dict(request), rollout]) if is_kept else ""
            self._account = ledger.account(request.model)
            self._cache = cache and ledger.share_cache and endpoint.may_share_cache

    def run(self) -> Response:
        with closing(self._steps()) as steps:
            outcome = None
            while not isinstance(step := _advance(steps, outcome), Response):
                try:
                    outcome = (self._endpoint.send if isinstance(step, Request) else time.sleep)(step)
                except dspy.LMError as error:
                    outcome = error
            return step

    async def arun(self) -> Response:
        with closing(self._steps()) as steps:
            outcome = None
            while not isinstance(step := _advance(steps, outcome), Response):
                try:
                    outcome = await (self._endpoint.asend(step) if isinstance(step, Request) else asyncio.sleep(step))
                except dspy.LMError as error:
                    outcome = error
            return step

    def _steps(self) -> Steps:
        ledger = self._ledger
        if ledger is None:
            return (yield from self._attempts())
        pauses = self._pauses()
        while self._key and not ledger.claim(self._key):
            ledger.check()
            yield next(pauses)
        try:
            return (self._stored(ledger) if self._key else None) or (yield from self._attempts())
        except (ModelError, RunFolderError) as error:
            raise ledger.halt(error) from None
        finally:
            ledger.unclaim(self._key)

    def _stored(self, ledger: Books) -> Response | None:
        found = ledger.journal.recall(self._key)
        if not found and self._cache and (cached := dspy.cache.get({"labelwright": self._key})):
            found = json.loads(cached), True
            ledger.keep(self._account, (self._key, found[0]))
        if not found:
            return None
        record, is_first_use = found
        if is_first_use:
            self._list(ledger, *record["tokens"])
        return accepted(response_from_dict(record["response"]))

    def _record(self, ledger: Books, response: Response, paid: Tally) -> tuple[str, Any] | None:
        self._list(ledger, paid.input_tokens, paid.output_tokens)
        if not self._key:
            return None
        record = {"response": response_to_dict(response), "tokens": [paid.input_tokens, paid.output_tokens]}
        if self._cache:
            dspy.cache.put({"labelwright": self._key}, json.dumps(record))
        return self._key, record

    def _list(self, ledger: Books, read: int, written: int) -> None:
        ledger.use(self._account, Tally.of(Usage(input_tokens=read, output_tokens=written), self._endpoint.price))

    def _attempts(self) -> Steps:
        endpoint = self._endpoint
        concessions, failures = endpoint.concessions, 0
        while True:
            sent = quirks.adapted(endpoint.unstored(self._request), concessions)
            config = sent.config
            shape = (config.logprobs is None, config.temperature is None, config.response_format is None)
            outcome = yield from self._attempt(sent)
            if isinstance(outcome, Response):
                endpoint.accepted.add(shape)
                endpoint.given_up = 0
                if concession := quirks.after_reply(outcome, sent):
                    concessions |= {concession}
                    continue
                endpoint.concessions |= concessions
                return accepted(outcome)
            message = endpoint.redact(outcome.message)
            if outcome.is_about_the_row:
                raise RowError(message)
            if outcome.is_rejection:
                is_known_good = shape in endpoint.accepted
                concession = quirks.after_rejection(message, sent, concessions, guess=not is_known_good)
                if concession and not (concession == "schema" and self._needs_schema):
                    concessions |= {concession}
                    continue
                if is_known_good:
                    raise RowError(message)
            elif outcome.is_passing and not outcome.cause:
                failures += 1
                if (wait := outcome.wait(failures, has_answered=bool(endpoint.accepted))) is not None:
                    yield from self._sleep(wait)
                    continue
                endpoint.given_up += 1
                if endpoint.accepted and endpoint.given_up < _ROWS_BEFORE_STOPPING and not outcome.is_unreachable:
                    raise RowError(f"no answer in {failures} attempts: {message}")
            cause = outcome.cause or ("the server cannot be reached" if outcome.is_unreachable else "calls fail")
            raise ModelError(f"{endpoint.lm.model}: {cause}: {message}")

    def _attempt(self, sent: Request) -> Generator[Request | float, Any, Response | Fault]:
        pacer, ledger = self._endpoint.pacer, self._ledger
        price = self._endpoint.price if ledger else None
        worst = actual = Tally.of(worst_usage(sent), price, estimated=True)
        pauses = self._pauses()
        while (wait := pacer.enter(worst.tokens)) is not None:
            yield from self._sleep(max(wait, next(pauses)))
        fault, reply, is_reserved = None, None, False
        try:
            while ledger and not (is_reserved := ledger.reserve(self._account, worst)):
                yield next(pauses)
            outcome = yield sent
            if not isinstance(outcome, Response):
                fault = Fault(outcome)
                actual = worst if fault.may_be_billed else Tally(calls=int(fault.was_sent))
                return fault
            if outcome.usage.input_tokens and outcome.usage.output_tokens is not None:
                actual = Tally.of(outcome.usage, price)
            if ledger and not quirks.after_reply(outcome, sent):
                reply = self._record(ledger, outcome, actual)
            return outcome
        finally:
            overloaded = fault is not None and fault.is_overload
            pacer.leave(
                worst.tokens - actual.tokens, overloaded=overloaded, retry_after=fault.retry_after if fault else None
            )
            if ledger and is_reserved:
                ledger.settle(self._account, worst, actual, reply)

    def _pauses(self) -> Generator[float, None, None]:
        """Growing waits for something that another call will free."""
        pause = 0.001
        while True:
            yield (pause := min(pause * 1.5, 0.05))

    def _sleep(self, seconds: float) -> Generator[float, Any, None]:
        """Sleep in slices, so that a job that stops is not kept waiting."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            if self._ledger:
                self._ledger.check()
            yield min(left, 0.25)


def _advance(steps: Steps, outcome: Any) -> Request | float | Response:
    try:
        return steps.send(outcome)
    except StopIteration as end:
        return end.value


def accepted(response: Response) -> Response:
    if response.finish_reason == "content_filter" or response.message.first(RefusalPart):
        raise RowError("refused by the provider's content filter")
    return response
