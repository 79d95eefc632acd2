"""From a candidate's answers to a calibration, and to the answers that it would give with it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...fitting.arrays import Codes, Flags, Floats
from ...fitting.head import MODEL, Head
from ...fitting.sets import CHANCES
from ...fitting.thresholds import more_rows_needed, review_threshold, rows_needed
from ...modules.decision.calibration import Calibration
from ...modules.decision.gate import UNRECORDED, is_unsure
from ...modules.evidence.reading import Reading
from ...modules.predictions import Prediction
from ...modules.questions.settings import answer_settings
from ...tasks.labels import short_list
from ...tasks.sheets import is_fair
from ...tasks.targets import Target, is_right, members, plain
from ..search.candidate import Answer, Candidate
from ..search.run import Run
from .material import Material
from .suspects import FEWEST_ROWS


class Tested(NamedTuple):
    """What a review threshold is found from. See `review_threshold`."""

    confidence: Floats
    is_right: Flags
    gold: Codes
    shares: Floats | None


@dataclass(frozen=True)
class Fitted:
    """`answers` are out of fold: each comes from a head that was not fitted to its row."""

    calibration: Calibration
    answers: Mapping[int, Answer]
    tested: Tested


class Fitter(ABC):
    """A subclass fits the head for one kind of target."""

    kind: ClassVar[Any]

    def __init__(self, run: Run, material: Material) -> None:
        self._run, self._material = run, material
        self._labels = material.classifier.codebook.labels
        self._precision = material.classifier.precision
        self._learnt = material.learnt
        self._fits: dict[tuple[Candidate, int], Fitted | None] = {}

    @abstractmethod
    def _train(
        self, candidate: Candidate, reads: str, readings: Mapping[int, Reading], tables: Mapping[str, Floats]
    ) -> tuple[Head, list[Reading]]:
        """The head, and each row's reading from a head that was fitted to the other rows."""

    @abstractmethod
    def _traffic_of(self, rows: Sequence[int]) -> tuple[Codes, Floats | None]:
        """The kind of each row, and how common each kind is if that is known."""

    def _lacking_rows(self, rows: Sequence[int]) -> list[str]:
        """The labels whose want of rows keeps a precision from being promised."""
        return []

    def calibrated(self, source: Candidate) -> Candidate:
        """`source` with its fit, as a new candidate; or itself, if too few of its answers can be read."""
        fitted = self.fit(source)
        if fitted is None:
            consequence = ", so every row will need review" if self._precision else ""
            self._run.warn(f"not calibrated: that takes {FEWEST_ROWS} readable answers, corrections aside{consequence}")
            return source
        self._run.note("calibration", _described(fitted.calibration), source)
        if self._precision and fitted.calibration.review_below is None:
            self._run.warn(self._cannot_vouch(self._precision, fitted.tested))
        return self._run.variant(source, "calibration", fitted.answers, calibration=fitted.calibration)

    def fit(self, candidate: Candidate) -> Fitted | None:
        key = candidate, len(self._run.board.rows)  # a row that fails later is left out for all
        if key not in self._fits:
            self._fits[key] = self._fit(candidate)
        return self._fits[key]

    def _fit(self, candidate: Candidate) -> Fitted | None:
        run, learnt = self._run, self._learnt
        reads, readings = self._material.readings(candidate)
        if len(readings) < FEWEST_ROWS:
            return None
        tables = {name: np.array([each.out_of_fold[row] for row in readings]) for name, each in learnt.items()}
        head, decided = self._train(candidate, reads, readings, tables)
        classifier = run.setup.student.build(candidate.states).predictors()[self._material.place]
        calibration = self.kind(
            model=classifier.compiled_for,
            prompt=classifier.current_prompt().fingerprint,
            settings=answer_settings(classifier.config),
            labels=self._labels,
            reads=reads,
            head=head,
            local={name: each.scores for name, each in learnt.items() if name in head.weights},
            precision=self._precision,
        )
        by_row = dict(zip(readings, decided, strict=True))
        tested = self._tested(calibration, by_row)
        if self._precision not in (None, UNRECORDED) and not self._lacking_rows(self._fair(by_row)):
            calibration = replace(calibration, review_below=review_threshold(*tested, self._precision or 0))
        answers = dict(run.board.answers[candidate])
        for row, reading in by_row.items():
            is_catch_all = classifier.codebook.catch_all in members(reading.label)
            answers[row] = self._answer(
                row,
                answers[row],
                label=reading.label,
                confidence=reading.confidence,
                probabilities=reading.probabilities,
                needs_review=is_catch_all or is_unsure(reading, self._precision, calibration),
            )
        return Fitted(calibration, answers, tested)

    def _answer(self, row: int, given: Answer, label: Target | None, **fields: object) -> Answer:
        student = self._run.setup.student
        prediction = Prediction(**{**given.prediction, student.reader.output: plain(label), **fields})
        credit = self._run.board.metric.credit(student.rows[row], prediction)
        return replace(given, label=label, prediction=prediction, credit=credit)

    def _fair(self, rows: Iterable[int]) -> list[int]:
        examples = self._run.setup.student.rows
        return [row for row in rows if is_fair(examples[row]) and row not in self._material.corrections]

    def _tested(self, calibration: Calibration, decided: Mapping[int, Reading]) -> Tested:
        rows, catch_all = self._fair(decided), self._material.classifier.codebook.catch_all
        confidence = [
            decided[row].confidence
            if calibration.has_learnt(decided[row].label) and catch_all not in members(decided[row].label)
            else -1
            for row in rows
        ]
        rightness = [is_right(self._run.board.gold[row], decided[row].label) for row in rows]
        return Tested(np.array(confidence, dtype=float), np.array(rightness, dtype=bool), *self._traffic_of(rows))

    def _cannot_vouch(self, precision: float, tested: Tested) -> str:
        if precision == UNRECORDED:
            return "every row will need review: its file did not record which precision was wanted. Give precision=."
        rows, fair = len(tested.gold), self._fair(self._run.board.rows)
        sentences = [f"these {rows} rows cannot vouch for a precision of {precision:g}, so every row will need review."]
        if len(fair) < len(self._run.board.rows):
            sentences.append("Rows that were picked for a sheet do not count.")
        if not rows:
            sentences.append(f"Label at least {rows_needed(precision)} more rows, picked at random.")
        elif more := more_rows_needed(*tested, precision):
            sentences.append(f"If others are answered like these, label about {more:,} more, picked at random.")
        else:
            sentences.append("Even the surest of them are wrong too often, so more rows alone are unlikely to do it.")
        if tested.shares is None:
            lacking = f" ({short_list(self._lacking_rows(fair))} has none)" if self._lacking_rows(fair) else ""
            sentences.append(
                "Without label_shares it must hold for any traffic, and each label needs at least "
                f"{rows_needed(precision)} rows{lacking}."
            )
        return " ".join(sentences)


def _described(calibration: Calibration) -> str:
    head = calibration.head
    parts = [f"the model's {calibration.reads}", *(name for name in head.weights if name not in (MODEL, CHANCES))]
    if head.offsets.any():
        parts.append("offsets")
    if head.mix is not None:
        parts.append("a mix")
    use = "sets the confidence only" if head.protected.all() else "may change labels"
    return f"weighs {', '.join(parts)}; {use}"
