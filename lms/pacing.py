"""How many calls may be in flight to one model, and when the next may leave."""

import math
import threading
import time

MAX_RETRY_AFTER = 60.0
# One call too many for a shared context fails every call in flight, so the window then widens slowly.
_WIDENING, _CAUTIOUS_WIDENING = 0.25, 0.02


class Pacer:
    """Spaces calls to the user's limits, and narrows concurrency while the server says that it is overloaded."""

    def __init__(self, requests_per_minute: float | None = None, tokens_per_minute: float | None = None) -> None:
        self._request_seconds = 60 / requests_per_minute if requests_per_minute else 0.0
        self._token_seconds = 60 / tokens_per_minute if tokens_per_minute else 0.0
        self._next_request = self._next_tokens = 0.0
        self._window = math.inf
        self._widening = _WIDENING
        self._in_flight = 0
        self._lock = threading.Lock()

    def enter(self, tokens: int) -> float | None:
        """Take a place and return None, or return the least time to wait before asking again."""
        with self._lock:
            now = time.monotonic()
            wait = max(self._next_request, self._next_tokens) - now
            if wait > 0 or self._in_flight + 1 > self._window:
                return max(wait, 0.0)
            self._in_flight += 1
            self._next_request = now + self._request_seconds
            self._next_tokens = now + tokens * self._token_seconds
            return None

    def leave(
        self, unused_tokens: int, *, overloaded: bool = False, crowded: bool = False, retry_after: float | None = None
    ) -> None:
        with self._lock:
            if crowded:
                self._widening = _CAUTIOUS_WIDENING
            if overloaded or crowded:
                self._window = max(1.0, min(self._window, self._in_flight) * (0.5 if crowded else 0.75))
            else:
                self._window += self._widening
            self._in_flight -= 1
            self._next_tokens -= unused_tokens * self._token_seconds
            if retry_after:
                self._next_request = max(self._next_request, time.monotonic() + min(retry_after, MAX_RETRY_AFTER))
