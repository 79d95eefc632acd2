"""A classifier's request and reader, for use with the `openai` client and no DSPy call."""

import threading
from collections.abc import Mapping
from typing import Any

import dspy

from ..errors import DataError, RowError
from ..lms.books import Books
from ..lms.endpoint import Endpoint
from ..lms.exporting import chat_arguments, read_completion
from ..lms.forks import renew_in_forked_child
from ..tasks.schema import lettered
from .predictions import answer_of, failed
from .stages import Pending, Stages


class Export:
    """Made by `Classifier.export`. It keeps the classifier as it was then."""

    def __init__(self, stages: Stages, endpoint: Endpoint) -> None:
        self._stages, self._endpoint = stages, endpoint
        self.after_fork()
        renew_in_forked_child(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._unread, self._has_overlapped = 0, False
        self._last: tuple[Mapping[str, Any], Pending] | None = None

    def request(self, text: str | None = None, **inputs: Any) -> dict[str, Any]:
        """The arguments of `client.chat.completions.create`, less any that the model is known to reject."""
        given = inputs if text is None else {"text": text, **inputs}
        arguments, pending = self.prepare(given)
        with self._lock:
            self._has_overlapped |= self._unread > 0 and self._last is not None and self._last[0] != given
            self._unread, self._last = self._unread + 1, (given, pending)
        return arguments

    def read(self, completion: Any, text: str | None = None, **inputs: Any) -> dspy.Prediction:
        """The prediction in a chat completion, given as the client's object or as a dict.

        Pass the row again, as to `request`. It may be left out only while each request is read before the next is made.
        """
        with self._lock:
            last = self._last if self._unread and not self._has_overlapped else None
            self._unread = max(0, self._unread - 1)
        given = inputs if text is None else {"text": text, **inputs}
        if given.keys() - {"options"}:
            return self.decide(completion, self.prepare(given)[1])
        if last and self._stages.needs_the_row:
            return self.decide(completion, last[1])
        return self.decide(completion, self.without_row(given.get("options")))

    def known(self, text: str | None = None, **inputs: Any) -> dspy.Prediction | None:
        """A distilled classifier's prediction, if the row needs no request."""
        taken = self._stages.take(inputs if text is None else {"text": text, **inputs})
        return self._stages.known(self._stages.route(taken))

    def prepare(self, given: Mapping[str, Any], ledger: Books | None = None) -> tuple[dict[str, Any], Pending]:
        """A row's request, and what `decide` will need beside the reply. If `route.known`, it needs no reply."""
        taken = self._stages.take(given, ledger)
        request, _, offered = self._stages.ask(self._endpoint, taken)
        return chat_arguments(self._endpoint, request), self._stages.pending(taken, offered, self._stages.route(taken))

    def without_row(self, options: Any = None) -> Pending:
        """What `decide` needs, for a classifier that looks at nothing but the reply."""
        if self._stages.needs_the_row:
            raise DataError("this classifier weighs the row's own words too; pass it again: read(completion, text=...)")
        if options is None:
            return Pending(self._stages.prompt.codebook.labels, None, {})
        return Pending(tuple(lettered(options)), lettered(options), {})

    def decide(self, completion: Any, pending: Pending) -> dspy.Prediction:
        if known := self._stages.known(pending.route):
            return known
        body = completion if isinstance(completion, Mapping) else completion.model_dump(exclude_none=True)
        try:
            response = read_completion(self._endpoint, body)
        except RowError as error:
            return failed(error)
        prediction = self._stages.decide(pending, response)
        if answer_of(prediction) is None and response.finish_reason == "length":
            return failed("the reply was cut off at its limit; raise it with classifier.update_config(max_tokens=...)")
        return prediction
