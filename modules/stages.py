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
from ..lms.journal import digest
from ..tasks.schema import Row
from ..tasks.targets import Target, label_set, members, plain
from .decision.calibration import Calibration
from .decision.gate import UNRECORDED, is_unsure, why_closed
from .evidence.answers import reasoning_in
from .evidence.reading import PROBABILITIES, Reading, read_reply
from .predictions import Prediction
from .questions.prompt import Prompt
from .questions.settings import answer_settings
from .shortcut import LOCAL, MODEL, Route, Shortcut


class CalibrationWarning(UserWarning):
    """A classifier that runs without what it was compiled with."""


class DriftWarning(UserWarning):
    """A distilled classifier whose local answers no longer agree with the model as often as it promised."""


class Notices:
    """Says each thing once."""

    def __init__(self) -> None:
        self._said: dict[str, object] = {}

    def say(self, message: str, kind: type[Warning] = CalibrationWarning) -> None:
        if self._said.setdefault(message, mine := object()) is mine:
            warnings.warn(message, kind, stacklevel=2)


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
    route: Route = Route()


@dataclass(frozen=True)
class Stages:
    """A classifier as it stands for one model and one call.

    Attributes:
        model: The name that the classifier knows the model by.
        calibration, shortcut: Those that apply.
        lapse: Why the classifier's calibration does not apply, if it has one.
        is_blind: Whether rows are being scored, and so may not be shown to themselves.
    """

    model: str
    prompt: Prompt
    settings: Mapping[str, Any]
    calibration: Calibration | None
    lapse: str | None
    precision: float | None
    notices: Notices
    is_blind: bool = False
    shortcut: Shortcut | None = None

    @property
    def teacher(self) -> str:
        """A digest of all that decides the model's answers."""
        fit = self.calibration and self.calibration.fingerprint
        return digest([self.model, self.prompt.fingerprint, answer_settings(self.settings), fit, self.precision])

    @property
    def embedders(self) -> list[Embedder]:
        """The embedding models that a row goes through."""
        local = self.calibration.local.values() if self.calibration else []
        used = [*self.prompt.embedders, *(each.embedder for each in local)]
        used += self.shortcut.cascade.embedders if self.shortcut else []
        return list({each.pin: each for each in used if not isinstance(each, NGrams)}.values())

    @property
    def needs_the_row(self) -> bool:
        """Whether a reply can be decided only beside the row that it answers."""
        return self.prompt.has_shortlist or bool(self.shortcut or (self.calibration and self.calibration.local))

    def take(self, given: Mapping[str, Any], ledger: Books | None = None) -> Taken:
        inputs = self.prompt.codebook.inputs
        inputs.check(given)
        row = inputs.read(given)
        return Taken(given, row, Embedded([row.text], ledger))

    def route(self, taken: Taken) -> Route:
        return self.shortcut.route(taken.row, taken.embedded) if self.shortcut else Route()

    def known(self, route: Route) -> dspy.Prediction | None:
        """The prediction of a row that needs no call."""
        if route.known is None:
            return None
        reading, needs_review, answered_by = route.known
        if self.shortcut and answered_by == LOCAL:
            self.shortcut.monitor.count(is_local=True)
        return self._prediction(reading, needs_review, answered_by)

    def ask(self, endpoint: Endpoint, taken: Taken) -> tuple[Request, Any, tuple[str, ...]]:
        """The row's request, a key for it, and the labels that it offers."""
        question = self.prompt.question(*taken, is_blind=self.is_blind)
        return *self.prompt.request(endpoint, question, self.settings), question.offered

    def pending(self, taken: Taken, offered: tuple[str, ...], route: Route) -> Pending:
        local = self.calibration.local if self.calibration else {}
        tables = {name: each.table(taken.embedded) for name, each in local.items()}
        return Pending(offered, taken.row.options, tables, route)

    def decide(self, pending: Pending, response: Response) -> dspy.Prediction:
        book, calibration, lapse = self.prompt.codebook, self.calibration, self.lapse
        reading = read_reply(response, book, pending.offered, pending.options)
        if reading.label is not None:
            if calibration and calibration.reads == PROBABILITIES and not reading.probabilities:
                calibration, lapse = None, "the model sent no log-probabilities"
            if calibration:
                reading = calibration.decide(reading, pending.local, pending.options)
            self._tell(calibration, lapse)
        needs_review = is_unsure(reading, self.precision, calibration)
        if self.shortcut and pending.route.is_passed_on:
            self.shortcut.monitor.count(is_local=False)
            if calibration:
                needs_review = self.shortcut.is_unsure(reading)
        if self.shortcut and pending.route.check and reading.label is not None:
            self._check(self.shortcut, *pending.route.check, reading.label)
        return self._prediction(reading, needs_review, MODEL, lapse)

    def unweighed(self, reading: Reading) -> dspy.Prediction:
        """The prediction for the model's own answer, where there is no head."""
        return self._prediction(reading, False, MODEL)

    def _prediction(
        self, reading: Reading, needs_review: bool, answered_by: str, lapse: str | None = None
    ) -> dspy.Prediction:
        book = self.prompt.codebook
        return Prediction(
            **{book.output: plain(reading.label)},
            confidence=reading.confidence,
            needs_review=needs_review or reading.label is None or book.catch_all in members(reading.label),
            probabilities=reading.probabilities,
            answered_by=answered_by,
            error=None,
            reply=reading.reply if reading.label is None else None,
            uncalibrated=lapse,
            **({"reasoning": reasoning_in(reading.reply)} if book.chain_of_thought else {}),
            **(_parent(reading, book.parent_of) if book.parents else {}),
        )

    def _check(self, shortcut: Shortcut, key: str, students: Target, models: Target) -> None:
        shortcut.monitor.count(is_local=True)
        shortcut.monitor.record(key, agrees=students == models)
        if shortcut.monitor.has_drifted:
            self.notices.say(
                f"Local answers agree with the model on less than the promised {shortcut.cascade.agreement:.1%} of "
                "these rows, so the rest go to the model. Distill again, on rows like these.",
                DriftWarning,
            )

    def _tell(self, calibration: Calibration | None, lapse: str | None) -> None:
        sentences = [f"This classifier's calibration is not applied: {lapse}."] if lapse else []
        if reason := why_closed(self.precision, calibration):
            wanted = "its precision" if self.precision == UNRECORDED else f"a precision of {self.precision:g}"
            sentences.append(f"Rows need review, since it cannot vouch for {wanted}: {reason}. Calibrate it again.")
        if sentences:
            self.notices.say(" ".join(sentences))


def _parent(reading: Reading, parent_of: Mapping[str, str]) -> dict[str, Any]:
    """The label's parent, with the probability of all its labels together; or the parents of several labels."""
    if isinstance(reading.label, tuple):
        return {"parent": plain(label_set(parent_of[label] for label in reading.label)), "parent_confidence": None}
    parent, confidence = parent_of.get(reading.label or ""), None
    if parent and reading.probabilities:
        confidence = min(1.0, sum(p for label, p in reading.probabilities.items() if parent_of[label] == parent))
    return {"parent": parent, "parent_confidence": confidence}
