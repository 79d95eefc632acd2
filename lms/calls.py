"""The life of one call: stored answers, pacing, budget, retries and concessions, for threads and async alike."""

import asyncio
import json
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import dspy
from dspy.lm15 import Message, Request, Response, Usage

from ..errors import ModelError, RowError, RunFolderError
from . import quirks
from .books import Books
from .cost import Tally
from .dspy_private import request_to_dict, response_from_dict, response_to_dict
from .endpoint import Endpoint
from .faults import Fault, Verdict
from .journal import digest
from .meter import open_meter
from .quirks import Concession, Concessions
from .replies import accepted

Steps = Generator[Request | float, Any, Response]
"""Yields a request to send or seconds to sleep. It is sent the response or the error, and returns the answer."""

_TEMPLATE_TOKENS, _TURN_TOKENS = 300, 16
_USUAL_BYTES_A_TOKEN = 4
_ROWS_BEFORE_STOPPING = 3
_ERRORS_TO_GUESS_AT = 6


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
        self._remedies: dict[str, Iterator[Concessions]] = {}
        self._for_this_row: Concessions = frozenset()
        self._blames_row = False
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
            return self._metered(step)

    async def arun(self) -> Response:
        with closing(self._steps()) as steps:
            outcome = None
            while not isinstance(step := _advance(steps, outcome), Response):
                try:
                    outcome = await (self._endpoint.asend(step) if isinstance(step, Request) else asyncio.sleep(step))
                except dspy.LMError as error:
                    outcome = error
            return self._metered(step)

    def _metered(self, response: Response) -> Response:
        if (readings := open_meter()) is not None:
            usage = response.usage
            if not usage.input_tokens:
                size = sum(len(text.encode(errors="replace")) for text in request_text(self._request))
                usage = Usage(size // _USUAL_BYTES_A_TOKEN, len(response.text or "") // _USUAL_BYTES_A_TOKEN)
            readings.append(Tally.of(usage, self._endpoint.price))
        return response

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
        endpoint, lessons = self._endpoint, self._endpoint.lessons
        lessons.check_retirement(endpoint.facts)
        request = endpoint.unstored(self._request)
        made, failures = lessons.concessions(request), 0
        while True:
            sent = quirks.adapted(request, made)
            outcome = yield from self._attempt(sent, made)
            if isinstance(outcome, Response):
                lessons.note_answer(sent)
                if better := quirks.after_reply(outcome, sent, made):
                    made = better
                    continue
                lessons.learn(request, made - self._for_this_row, reasons=endpoint.will_reason(request))
                return accepted(outcome)
            if outcome.is_passing:
                failures += 1
                yield from self._sleep(self._wait_after(outcome, failures))
            else:
                made = self._concede(outcome, sent, made)

    def _wait_after(self, fault: Fault, failures: int) -> float:
        """Seconds until the next attempt. Raises if there is to be none."""
        lessons = self._endpoint.lessons
        if (wait := fault.wait(failures, has_answered=lessons.has_answered)) is not None:
            return wait
        lessons.rows_given_up += 1
        if lessons.has_answered and lessons.rows_given_up < _ROWS_BEFORE_STOPPING and not fault.is_unreachable:
            raise RowError(f"no answer in {failures} attempts: {fault.message}")
        raise self._model_error(fault)

    def _concede(self, fault: Fault, sent: Request, made: Concessions) -> Concessions:
        """The concessions for the next attempt. Raises if none could help."""
        verdict, endpoint = fault.verdict, self._endpoint
        if verdict is Verdict.STOP:
            raise self._model_error(fault)
        if smaller := quirks.with_less_room(fault.message, sent, made):
            return smaller
        if verdict is Verdict.NO_ROOM and (roomier := quirks.with_more_room(sent, made)):
            return roomier
        if verdict is Verdict.BAD_LOGPROBS and sent.config.logprobs is not None:
            self._for_this_row = frozenset({Concession("logprobs")})
            return made | self._for_this_row
        if verdict is not Verdict.REJECTED:
            raise RowError(fault.message)
        if fault.gist not in self._remedies:
            self._blames_row = self._blames_row or endpoint.lessons.has_accepted(sent)
            needs = {"schema": self._needs_schema, "store": endpoint.must_not_store}
            needed = frozenset(name for name, is_needed in needs.items() if is_needed)
            # Where every error is worded anew, each would start the guesses again.
            guess = not self._blames_row and len(self._remedies) < _ERRORS_TO_GUESS_AT
            self._remedies[fault.gist] = quirks.after_rejection(fault.message, sent, made, needed=needed, guess=guess)
        if (remedy := next(self._remedies[fault.gist], None)) is not None:
            return remedy
        raise RowError(fault.message) if self._blames_row else self._model_error(fault)

    def _model_error(self, fault: Fault) -> ModelError:
        return ModelError(f"{self._endpoint.lm.model}: {fault.cause}: {fault.message}")

    def _attempt(self, sent: Request, made: Concessions) -> Generator[Request | float, Any, Response | Fault]:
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
                fault = Fault(outcome, self._endpoint.redact)
                actual = worst if fault.may_be_billed else Tally(calls=int(fault.was_sent))
                if fault.verdict is not Verdict.INVALID_ANSWER:
                    return fault
                outcome = Response(None, sent.model, Message.assistant(""), "stop", Usage())
            if outcome.usage.input_tokens and outcome.usage.output_tokens is not None:
                actual = Tally.of(outcome.usage, price)
            if self._endpoint.was_truncated(sent, outcome):
                raise RowError(
                    f"too long: the server read only {outcome.usage.input_tokens:,} tokens of the prompt. "
                    "Give it a longer context (for Ollama, OLLAMA_CONTEXT_LENGTH)."
                )
            if ledger and not quirks.after_reply(outcome, sent, made):
                reply = self._record(ledger, outcome, actual)
            return outcome
        finally:
            pacer.leave(
                worst.tokens - actual.tokens,
                overloaded=fault is not None and fault.verdict is Verdict.OVERLOADED,
                crowded=fault is not None and fault.verdict is Verdict.CROWDED,
                retry_after=fault.retry_after if fault else None,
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
