"""From a candidate's answers to a calibration, and to the answers that it would give with it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import dspy
import numpy as np

from ...fitting.arrays import Codes, Floats
from ...fitting.head import MODEL
from ...fitting.thresholds import review_threshold, rows_needed
from ...fitting.training import Trained, train_head
from ...lms.embedders import Embedder, NGrams
from ...modules.decision.calibration import Calibration, evidence_of
from ...modules.decision.gate import UNRECORDED, is_unsure
from ...modules.evidence.reading import PROBABILITIES, VOTE, Reading
from ...modules.questions.settings import answer_settings
from ...tasks.labels import short_list
from ...tasks.metrics import shares_of
from ..search.candidate import Answer, Candidate
from ..search.run import Run
from .learning import Learnt, learn
from .material import Material

_FEWEST_ROWS = 10
_RAREST = 1e-4
"""A label's share, against an even one."""


@dataclass(frozen=True)
class Fitted:
    """`answers` are out of fold: each comes from a head that was not fitted to its row."""

    calibration: Calibration
    answers: Mapping[int, Answer]


class Fitter:
    def __init__(self, run: Run, material: Material) -> None:
        self._run, self._material = run, material
        self._labels = material.classifier.codebook.labels
        self._codes = {label: code for code, label in enumerate(self._labels)}
        self._precision = material.classifier.precision
        self._learnt = self._learn() if material.has_fixed_meanings else {}
        self._fits: dict[tuple[Candidate, int], Fitted | None] = {}

    def _learn(self) -> dict[str, Learnt]:
        run, material = self._run, self._material
        texts = {row: each.text for row, each in material.rows.items()}
        scored = [row for row in sorted(run.board.rows) if row in texts]
        embedders: dict[str, Embedder] = {"ngrams": NGrams.for_labels(len(self._labels))}
        if material.embedder:
            embedders["embedding"] = material.embedder
        book = material.classifier.codebook
        run.ledger.phase = "embed"
        return {name: learn(each, texts, run.board.gold, scored, book, run.ledger) for name, each in embedders.items()}

    def calibrated(self, source: Candidate) -> Candidate:
        """`source` with its fit, as a new candidate; or itself, if too few of its answers can be read."""
        fitted = self.fit(source)
        if fitted is None:
            consequence = ", so every row will need review" if self._precision else ""
            self._run.warn(f"not calibrated: that takes {_FEWEST_ROWS} answers that can be read{consequence}")
            return source
        self._run.note("calibration", _described(fitted.calibration), source)
        if self._precision and fitted.calibration.review_below is None:
            self._run.warn(self._cannot_vouch(self._precision))
        return self._run.variant(source, "calibration", fitted.answers, calibration=fitted.calibration)

    def fit(self, candidate: Candidate) -> Fitted | None:
        key = candidate, len(self._run.board.rows)  # a row that fails later is left out for all
        if key not in self._fits:
            self._fits[key] = self._fit(candidate)
        return self._fits[key]

    def _readings(self, candidate: Candidate) -> tuple[str, dict[int, Reading]]:
        """What a head can read of the model, and the rows that have it."""
        board, readings = self._run.board, {}
        for row in sorted(board.answered(candidate, board.rows)):
            answer = board.answers[candidate][row]
            if answer.label is not None and row in self._material.rows:
                readings[row] = Reading("", answer.label, None, answer.prediction.get("probabilities"))
        with_probabilities = {row: reading for row, reading in readings.items() if reading.probabilities}
        if len(with_probabilities) >= max(_FEWEST_ROWS, 0.9 * len(readings)):
            return PROBABILITIES, with_probabilities
        return VOTE, readings

    def _fit(self, candidate: Candidate) -> Fitted | None:
        run, place = self._run, self._material.place
        reads, readings = self._readings(candidate)
        if len(readings) < _FEWEST_ROWS:
            return None
        rows, given = list(readings), run.board.answers[candidate]
        tables = {name: np.array([each.out_of_fold[row] for row in rows]) for name, each in self._learnt.items()}
        options = [self._material.rows[row].options for row in rows]
        evidence = evidence_of(reads, self._labels, list(readings.values()), tables, options)
        gold = np.array([self._codes[run.board.gold[row]] for row in rows])

        def score(codes: Codes) -> float:
            labels = (self._labels[code] for code in codes)
            moved = {row: self._answer(row, given[row], label=label) for row, label in zip(rows, labels, strict=True)}
            return run.board.score_of({**given, **moved})

        trained = train_head(evidence, gold, self._log_shares(), score, floor=run.board.score(run.seed) or 0)
        classifier = run.setup.student.build(candidate.states).predictors()[place]
        calibration = Calibration(
            model=classifier.compiled_for,
            prompt=classifier.current_prompt().fingerprint,
            settings=answer_settings(classifier.config),
            labels=self._labels,
            reads=reads,
            head=trained.head,
            local={name: each.scores for name, each in self._learnt.items() if name in trained.head.weights},
            precision=self._precision,
            review_below=self._threshold(trained, gold),
        )
        answers = dict(given)
        for row, code, chances in zip(rows, trained.labels, trained.probabilities, strict=True):
            reading = Reading("", self._labels[code], float(chances[code]))
            is_catch_all = reading.label == classifier.codebook.catch_all
            answers[row] = self._answer(
                row,
                given[row],
                label=reading.label,
                confidence=reading.confidence,
                probabilities=dict(zip(self._labels, chances.tolist(), strict=True)),
                needs_review=is_catch_all or is_unsure(reading, self._precision, calibration),
            )
        return Fitted(calibration, answers)

    def _answer(self, row: int, given: Answer, label: str | None, **fields: object) -> Answer:
        student = self._run.setup.student
        prediction = dspy.Prediction(**{**given.prediction, student.reader.field: label, **fields})
        credit = self._run.board.metric.credit(student.rows[row], prediction)
        return replace(given, label=label, prediction=prediction, credit=credit)

    def _traffic(self) -> Floats | None:
        """Each label's share, if the user gave them."""
        given = self._run.board.metric.label_shares
        return None if given is None else shares_of(self._labels, given) / shares_of(self._labels, given).sum()

    def _log_shares(self) -> Floats:
        """Those of traffic, or else of all the labelled rows. A label that has none counts as an average one."""
        counts = Counter(self._run.board.gold)
        shares = self._traffic()
        if shares is None:
            shares = np.array([counts[label] for label in self._labels], dtype=float)
        is_known = np.array([counts[label] > 0 for label in self._labels]) | (shares > 0)
        return np.where(is_known, np.log(np.maximum(shares / shares[is_known].mean(), _RAREST)), 0.0)

    def _lacking_rows(self) -> list[str]:
        """Labels with no scored rows. Rows that belong to the catch-all are meant to go to it, and so to review."""
        board = self._run.board
        present = {self._material.classifier.codebook.catch_all, *(board.gold[row] for row in board.rows)}
        return [label for label in self._labels if label not in present] if self._material.has_fixed_meanings else []

    def _threshold(self, trained: Trained, gold: Codes) -> float | None:
        shares = self._traffic()
        if self._precision in (None, UNRECORDED) or (shares is None and self._lacking_rows()):
            return None
        confidence = trained.probabilities[np.arange(len(gold)), trained.labels]
        catch_all = self._codes.get(self._material.classifier.codebook.catch_all or "", -1)
        confidence[(trained.labels == catch_all) | trained.head.unlearnt[trained.labels]] = -1
        return review_threshold(confidence, trained.labels == gold, gold, shares, self._precision or 0)

    def _cannot_vouch(self, precision: float) -> str:
        if precision == UNRECORDED:
            return "every row will need review: its file did not record which precision was wanted. Give precision=."
        lead = (
            f"these {len(self._run.board.rows)} rows cannot vouch for a precision of {precision:g}, so every row will "
            f"need review. It takes at least {rows_needed(precision)} rows that are all answered rightly, and more if "
            "any is wrong."
        )
        if self._traffic() is not None:
            return lead
        lacking = f" ({short_list(self._lacking_rows())} has none)" if self._lacking_rows() else ""
        return f"{lead} Without label_shares it must hold for any traffic, and each label needs that many{lacking}."


def _described(calibration: Calibration) -> str:
    head = calibration.head
    parts = [f"the model's {calibration.reads}", *(name for name in head.weights if name != MODEL)]
    if head.offsets.any():
        parts.append("offsets")
    if head.mix is not None:
        parts.append("a mix")
    use = "sets the confidence only" if head.protected.all() else "may change labels"
    return f"weighs {', '.join(parts)}; {use}"
