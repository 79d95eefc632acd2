"""What a failed attempt means: try again, give up the row, or stop the job; and what it may have cost."""

import random
import re
from collections.abc import Callable, Collection
from enum import Enum
from typing import NamedTuple

import dspy

from .dspy_private import ConnectError
from .pacing import MAX_RETRY_AFTER

_ATTEMPTS = 10
_ATTEMPTS_TO_CONNECT = 4
_MESSAGE_CHARS = 400


class Verdict(Enum):
    RETRY = "try again"
    OVERLOADED = "try again, with fewer calls in flight for a while"
    CROWDED = "try again, with few enough calls in flight to share the server's context"
    REJECTED = "try again without the option that was turned down"
    NO_ROOM = "try again with a higher reply limit"
    BAD_LOGPROBS = "try this row again without log-probabilities"
    INVALID_ANSWER = "the model answered, but not with a label"
    ROW_FAILS = "this row fails, and the others go on"
    STOP = "no row can succeed"


class Rule(NamedTuple):
    """Applies to an error that meets every condition given. `kind` is DSPy's own reading of the error."""

    verdict: Verdict
    status: Collection[int] = ()
    code: Collection[str] = ()
    kind: type[Exception] | None = None
    text: str = ""
    cause: str = "calls fail"


_BAD_REQUEST = (400, 409, 422)
_NO_CREDIT, _BAD_KEY, _UNKNOWN = "the account has no credit", "the key was refused", "the model is unknown"
_ROW_CODES = (
    "context_length_exceeded",
    "exceed_context_size_error",
    "content_filter",
    "content_policy_violation",
    "invalid_prompt",
    "promptFeedback",
    "SAFETY",
    "RECITATION",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
)
_ABOUT_THE_ROW = r"context.{0,12}(length|size|window)|too (long|large)(?!.*max_)|content.?(filter|policy|management)"

# The first rule that applies wins. Codes come first, then statuses, whose text only tells their cases apart. A message
# can quote a row or a label, and DSPy reads some errors by their words alone, so neither is trusted further than that.
RULES = (
    Rule(Verdict.STOP, code=("insufficient_quota", "billing_hard_limit_reached"), cause=_NO_CREDIT),
    Rule(Verdict.ROW_FAILS, code=_ROW_CODES),
    Rule(Verdict.INVALID_ANSWER, status=(400,), text="^generated JSON does not match"),
    Rule(Verdict.NO_ROOM, code=("json_validate_failed",)),
    Rule(Verdict.STOP, kind=dspy.LMBillingError, cause=_NO_CREDIT),
    Rule(Verdict.ROW_FAILS, status=(403,), text="flagged"),
    Rule(Verdict.REJECTED, status=(403,), text="log.?prob"),
    Rule(Verdict.STOP, status=(401, 403), cause=_BAD_KEY),
    Rule(Verdict.STOP, status=(402,), cause=_NO_CREDIT),
    Rule(Verdict.STOP, kind=dspy.LMUnsupportedModelError, cause=_UNKNOWN),
    Rule(Verdict.STOP, status=(404,)),
    Rule(Verdict.ROW_FAILS, status=(413,)),
    Rule(Verdict.ROW_FAILS, status=(429,), text="request too large"),
    Rule(Verdict.OVERLOADED, status=(408, 429, 503, 504, 529)),
    Rule(Verdict.CROWDED, status=(500,), text="context size has been exceeded"),
    Rule(Verdict.RETRY, status=range(500, 600)),
    Rule(
        Verdict.STOP,
        status=_BAD_REQUEST,
        text="credit balance|insufficient (credit|quota|balance|funds)|billing hard limit",
        cause=_NO_CREDIT,
    ),
    Rule(
        Verdict.STOP,
        status=_BAD_REQUEST,
        text=r"reached your specified (\w+ )?API usage limits",
        cause="the account has reached its usage limit",
    ),
    Rule(Verdict.REJECTED, status=_BAD_REQUEST, text="(grammar|schema) is too (large|complex)"),
    Rule(Verdict.ROW_FAILS, status=_BAD_REQUEST, text=f"{_ABOUT_THE_ROW}|flagged"),
    Rule(Verdict.STOP, kind=dspy.LMAuthError, cause=_BAD_KEY),
    Rule(Verdict.ROW_FAILS, kind=dspy.ContextWindowExceededError),
    Rule(Verdict.REJECTED, status=_BAD_REQUEST),
    # What is left has no error status: it arose here, on the way, in a custom engine, or in reading a reply.
    Rule(Verdict.ROW_FAILS, kind=dspy.LMInvalidRequestError, text=_ABOUT_THE_ROW),
    Rule(Verdict.REJECTED, kind=dspy.LMInvalidRequestError),
    Rule(Verdict.REJECTED, kind=dspy.LMUnsupportedFeatureError),
    Rule(Verdict.STOP, kind=dspy.LMNotConfiguredError, cause="it is not set up"),
    Rule(Verdict.STOP, text="forbidden byte in HTTP", cause="the key or a header has a line break in it"),
    Rule(Verdict.BAD_LOGPROBS, text=r"float\(\) argument must be"),
    Rule(Verdict.OVERLOADED, kind=dspy.LMRateLimitError),
    Rule(Verdict.OVERLOADED, kind=dspy.LMTimeoutError),
    Rule(Verdict.OVERLOADED, kind=dspy.LMTransportError, text="timed out"),
    Rule(Verdict.RETRY, kind=dspy.LMTransportError),
    Rule(Verdict.RETRY, kind=dspy.LMLockTimeoutError),
    Rule(Verdict.RETRY, kind=dspy.LMProviderError),
    Rule(Verdict.STOP),
)


def _status(error: dspy.LMError) -> int | None:
    """A gateway that has already sent 200 gives the status as the error's code."""
    code = error.provider_code or ""
    status: int | None = error.status
    return int(code) if status in (None, 200) and re.fullmatch(r"[45]\d\d", code) else status


def rule_for(error: dspy.LMError) -> Rule:
    status, message = _status(error), str(error.message)
    return next(
        rule
        for rule in RULES
        if (not rule.status or status in rule.status)
        and (not rule.code or error.provider_code in rule.code)
        and isinstance(error, rule.kind or Exception)
        and re.search(rule.text, message, re.IGNORECASE)
    )


class Fault:
    """A failed attempt. Its `message` is short, and holds no key."""

    def __init__(self, error: dspy.LMError, redact: Callable[[str], str]) -> None:
        self._error = error
        self.message = " ".join(redact(str(error.message)).split("\n\n")[0].split())[:_MESSAGE_CHARS]
        self.retry_after = error.retry_after
        link: BaseException | None = error
        while link and not isinstance(link, ConnectError):
            link = link.__cause__
        self.is_unreachable = link is not None
        rule = rule_for(error)
        self.verdict = rule.verdict
        self.cause = "the server cannot be reached" if self.is_unreachable else rule.cause

    @property
    def gist(self) -> str:
        """The message without the ids and times that differ between two reports of one error."""
        return re.sub(r"\S*\d\S*", "", self.message)

    @property
    def is_passing(self) -> bool:
        return self.verdict in (Verdict.RETRY, Verdict.OVERLOADED, Verdict.CROWDED)

    @property
    def was_sent(self) -> bool:
        local = isinstance(self._error, dspy.LMUnsupportedFeatureError | dspy.LMConfigurationError)
        return not local and not self.is_unreachable

    @property
    def may_be_billed(self) -> bool:
        """The server may have done the work if no error status came back, or only a gateway's time-out."""
        if self.verdict in (Verdict.NO_ROOM, Verdict.BAD_LOGPROBS, Verdict.INVALID_ANSWER):
            return True
        return self.was_sent and self.is_passing and self._error.status in (None, 200, 408, 504)

    def wait(self, failures: int, *, has_answered: bool) -> float | None:
        """Seconds before the next attempt, or None to give up."""
        if failures >= (_ATTEMPTS_TO_CONNECT if self.is_unreachable and not has_answered else _ATTEMPTS):
            return None
        if self.retry_after is not None:
            return min(float(self.retry_after), MAX_RETRY_AFTER)
        is_rate_limit = _status(self._error) == 429 or isinstance(self._error, dspy.LMRateLimitError)
        first, longest = (0.25, 30.0) if is_rate_limit else (0.05, 1.5)
        return min(first * 2.0 ** (failures - 1), longest) * random.uniform(0.75, 1.25)
