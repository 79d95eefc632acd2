"""What a failed attempt means: try again, give up the row, or stop the job; and what it may have cost."""

import random
import re

import dspy

from .dspy_private import ConnectError
from .pacing import MAX_RETRY_AFTER

_ATTEMPTS = 10
_ATTEMPTS_TO_CONNECT = 4
_ABOUT_THE_ROW = re.compile(
    r"context.{0,12}(length|size|window)|too (long|large)(?!.*max_)|content.?(filter|policy|management)|flagged",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"credit|billing|insufficient.?(quota|balance|funds)", re.IGNORECASE)
_CAUSES = {
    dspy.LMAuthError: "the key was refused",
    dspy.LMBillingError: "the account has no credit",
    dspy.LMUnsupportedModelError: "the model is unknown",
    dspy.LMNotConfiguredError: "it is not set up",
}


class Fault:
    def __init__(self, error: dspy.LMError) -> None:
        self._error = error
        self.message = " ".join(str(error.message).split("\n\n")[0].split())[:400]
        self.retry_after = error.retry_after
        self.cause = next((cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), None)
        if isinstance(error, dspy.LMInvalidRequestError) and _NO_CREDIT.search(self.message):
            self.cause = _CAUSES[dspy.LMBillingError]
        link: BaseException | None = error
        while link and not isinstance(link, ConnectError):
            link = link.__cause__
        self.is_unreachable = link is not None

    @property
    def is_about_the_row(self) -> bool:
        if isinstance(self._error, dspy.ContextWindowExceededError) or self._error.status == 413:
            return True
        return self.is_rejection and bool(_ABOUT_THE_ROW.search(f"{self.message} {self._error.provider_code}"))

    @property
    def is_rejection(self) -> bool:
        kinds = (dspy.LMInvalidRequestError, dspy.LMUnsupportedFeatureError)
        return isinstance(self._error, kinds) and not self.cause and self._error.status != 404

    @property
    def is_passing(self) -> bool:
        """A garbled or cut-off body arrives as a bare provider error, and passes as a dropped connection does."""
        return bool(dspy.is_retryable_lm_error(self._error)) or type(self._error) is dspy.LMProviderError

    @property
    def is_overload(self) -> bool:
        return isinstance(self._error, dspy.LMRateLimitError) or self._error.status in (503, 529) or self._is_stall

    @property
    def _is_stall(self) -> bool:
        return isinstance(self._error, dspy.LMTimeoutError) or "timed out" in self.message

    @property
    def was_sent(self) -> bool:
        local = isinstance(self._error, dspy.LMUnsupportedFeatureError | dspy.LMConfigurationError)
        return not local and not self.is_unreachable

    @property
    def may_be_billed(self) -> bool:
        """The server may have done the work if no error status came back, or only a gateway's time-out."""
        return self.was_sent and self.is_passing and self._error.status in (None, 200, 408, 504)

    def wait(self, failures: int, *, has_answered: bool) -> float | None:
        """Seconds before the next attempt, or None to give up."""
        if failures >= (_ATTEMPTS_TO_CONNECT if self.is_unreachable and not has_answered else _ATTEMPTS):
            return None
        if self.retry_after is not None:
            return min(float(self.retry_after), MAX_RETRY_AFTER)
        first, longest = (0.25, 30.0) if isinstance(self._error, dspy.LMRateLimitError) else (0.05, 1.5)
        return min(first * 2.0 ** (failures - 1), longest) * random.uniform(0.75, 1.25)
