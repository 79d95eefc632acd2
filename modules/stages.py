"""The way a row goes through a classifier: question, evidence, decision. Every interface takes it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import Request, Response

from ..fitting.arrays import Floats
from ..lms.books import Books
from ..lms.embedders import Embedded, Embedder, NGrams
from ..lms.endpoint import Endpoint
from ..tasks.schema import Row
from .decision.calibration import Calibration
from .decision.gate import UNRECORDED, is_unsure, why_closed
from .evidence.answers import reasoning_in
from .evidence.reading import PROBABILITIES, read_reply
from .questions.prompt import Prompt


class CalibrationWarning(UserWarning):
    """A classifier that runs without what it was compiled with."""


class Notices:
    """Says each thing once."""

    def __init__(self) -> None:
        self._said: dict[str, object] = {}

    def say(self, message: str) -> None:
        if self._said.setdefault(message, mine := object()) is mine:
            warnings.warn(message, CalibrationWarning, stacklevel=2)


class Taken(NamedTuple):
    """A row on its way."""

    given: Mapping[str, Any]
    row: Row
    embedded: Embedded


class Pending(NamedTuple):
    """All that is needed of a row to decide on its reply. It holds none of the row's text but its options."""

    offered: tuple[str, ...]
    options: Mapping[str, str] | None
    local: Mapping[str, Floats]


@dataclass(frozen=True)
class Stages:
    """A classifier as it stands for one model and one call.

    Attributes:
        calibration: The one that applies.
        lapse: Why the classifier's calibration does not apply, if it has one.
        is_blind: Whether rows are being scored, and so may not be shown to themselves.
    """

    prompt: Prompt
    settings: Mapping[str, Any]
    calibration: Calibration | None
    lapse: str | None
    precision: float | None
    notices: Notices
    is_blind: bool = False

    @property
    def embedders(self) -> list[Embedder]:
        """The embedding models that a row goes through."""
        local = self.calibration.local.values() if self.calibration else []
        used = [*self.prompt.embedders, *(each.embedder for each in local)]
        return list({each.pin: each for each in used if not isinstance(each, NGrams)}.values())

    @property
    def needs_the_row(self) -> bool:
        """Whether a reply can be decided only beside the row that it answers."""
        return self.prompt.has_shortlist or bool(self.calibration and self.calibration.local)

    def take(self, given: Mapping[str, Any], ledger: Books | None = None) -> Taken:
        inputs = self.prompt.codebook.inputs
        inputs.check(given)
        row = inputs.read(given)
        return Taken(given, row, Embedded([row.text], ledger))

    def ask(self, endpoint: Endpoint, taken: Taken) -> tuple[Request, Any, tuple[str, ...]]:
        """The row's request, a key for it, and the labels that it offers."""
        question = self.prompt.question(*taken, is_blind=self.is_blind)
        return *self.prompt.request(endpoint, question, self.settings), question.offered

    def pending(self, taken: Taken, offered: tuple[str, ...]) -> Pending:
        local = self.calibration.local if self.calibration else {}
        return Pending(offered, taken.row.options, {name: each.table(taken.embedded) for name, each in local.items()})

    def decide(self, pending: Pending, response: Response) -> dspy.Prediction:
        book, calibration, lapse = self.prompt.codebook, self.calibration, self.lapse
        reading = read_reply(response, book, pending.offered, pending.options)
        if reading.label is not None:
            if calibration and calibration.reads == PROBABILITIES and not reading.probabilities:
                calibration, lapse = None, "the model sent no log-probabilities"
            if calibration:
                reading = calibration.decide(reading, pending.local, pending.options)
            self._tell(calibration, lapse)
        return dspy.Prediction(
            label=reading.label,
            confidence=reading.confidence,
            needs_review=reading.label in (None, book.catch_all) or is_unsure(reading, self.precision, calibration),
            probabilities=reading.probabilities,
            error=None,
            reply=reading.reply if reading.label is None else None,
            uncalibrated=lapse,
            **({"reasoning": reasoning_in(reading.reply)} if book.chain_of_thought else {}),
        )

    def _tell(self, calibration: Calibration | None, lapse: str | None) -> None:
        sentences = [f"This classifier's calibration is not applied: {lapse}."] if lapse else []
        if reason := why_closed(self.precision, calibration):
            wanted = "its precision" if self.precision == UNRECORDED else f"a precision of {self.precision:g}"
            sentences.append(f"Rows need review, since it cannot vouch for {wanted}: {reason}. Calibrate it again.")
        if sentences:
            self.notices.say(" ".join(sentences))
