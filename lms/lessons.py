"""What the calls so far have shown about one model, and what the user is told of it."""

import warnings
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any, NamedTuple

from dspy.lm15 import Reasoning, Request

from .quirks import LOSSES, Concessions, options_in

_NOTICE = timedelta(days=90)


class ModelWarning(UserWarning):
    """A model works, but not wholly as it was asked to, or not for much longer."""


class RetirementWarning(ModelWarning):
    """The price map gives a near date on which the provider stops serving the model."""


class _Shape(NamedTuple):
    effort: Reasoning | None
    temperature: float | None
    alternatives: int | None
    options: frozenset[str]


class Lessons:
    """They are kept apart for each reasoning effort: a model that takes no temperature at one may at another."""

    def __init__(self, model: str) -> None:
        self.rows_given_up = 0
        """How many calls in a row have used up their attempts."""
        self._model = model
        self._concessions: dict[Reasoning | None, Concessions] = {}
        self._accepted: set[_Shape] = set()
        self._said: set[str] = set()

    @property
    def has_answered(self) -> bool:
        return bool(self._accepted)

    def concessions(self, request: Request) -> Concessions:
        return self._concessions.get(request.config.reasoning, frozenset())

    def has_accepted(self, sent: Request) -> bool:
        """Whether a request with the same options has been answered."""
        return _shape(sent) in self._accepted

    def note_answer(self, sent: Request) -> None:
        self._accepted.add(_shape(sent))
        self.rows_given_up = 0

    def learn(self, request: Request, made: Concessions, *, reasons: bool) -> None:
        """Keep the concessions that a request was answered under, and tell the user what they cost.

        An option that the model has taken for other rows stays, since the fault then lay with this row.
        """
        known = self.concessions(request)
        if made <= known:
            return
        effort = request.config.reasoning
        alike = [each for each in list(self._accepted) if each.effort == effort]
        taken = {
            name for each in alike if each.temperature in (None, request.config.temperature) for name in each.options
        }
        lasting = {each for each in made if each.name not in taken and each.name != "most tokens for this row"}
        self._concessions[effort] = known | lasting
        for each in made - known:
            if each.name in LOSSES and not (each.name == "temperature" and reasons):
                scope = "" if each in lasting else "for some rows, "
                self._say(f"{self._model}: {scope}the model turned down {LOSSES[each.name]}", ModelWarning)

    def check_retirement(self, facts: Mapping[str, Any]) -> None:
        try:
            last_day = date.fromisoformat(facts["deprecation_date"])
        except (KeyError, TypeError, ValueError):
            return
        if last_day - date.today() <= _NOTICE:
            successor = facts.get("successor_model") or "a newer model"
            self._say(
                f"{self._model} has the retirement date {last_day} in DSPy's price map. "
                f"Move to {successor}, and compile again for it.",
                RetirementWarning,
            )

    def _say(self, message: str, kind: type[Warning]) -> None:
        if message not in self._said:
            self._said.add(message)
            warnings.warn(message, kind, stacklevel=1)


def _shape(sent: Request) -> _Shape:
    return _Shape(sent.config.reasoning, sent.config.temperature, sent.config.logprobs, options_in(sent))
