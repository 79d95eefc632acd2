"""Calibrate: correct a classifier's label probabilities, and choose which rows need review."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dspy
import numpy as np

from ..errors import DataError
from ..modules.calibration import Calibration
from ..modules.classifier import Classifier
from ..modules.probabilities import FLOOR
from ..modules.programs import clone
from ..tasks.metrics import Floats
from .search.candidate import Answer, Candidate
from .search.estimate import Work
from .search.fitting import MOST_MIXED, Codes, Fit, Recipe, review_threshold, rows_needed
from .search.optimizer import Optimizer
from .search.run import Run
from .search.setup import Setup

_PENALTY = 0.5
_CLEAR_GAIN = 0.02
"""A few confident mistakes can hide a fit's worth from the log loss, so this much of the metric also keeps it."""
_FEWEST_ROWS = 10
_REVIEW_ALL = 2.0


class Calibrate(Optimizer):
    """Corrects the model's label probabilities, from one pass over the rows. The prompt does not change.

    It fits a temperature, an offset for each label, and a mix in which each label's probability moves the others'.
    Each is kept only if cross-validation says that it helps. Use it last, after any other teleprompter or none.
    Other arguments are those of `Optimizer`.

    Args:
        precision: The share of right answers wanted among rows that do not need review, such as 0.95. If the rows
            cannot vouch for it, every row needs review and a warning says why.
    """

    least_work = Work(passes=1)
    mix_penalties: Sequence[float] = (0.25, 1.0)

    def __init__(self, *, precision: float | None = None, **common: Any) -> None:
        super().__init__(**common)
        if precision is not None and not (isinstance(precision, float) and 0 < precision < 1):
            raise DataError(f"precision must be between 0 and 1, such as 0.95; got {precision!r}")
        self.precision = precision

    def prepare(self, student: dspy.Module) -> dspy.Module:
        student = clone(student)
        classifiers = [each for each in student.predictors() if isinstance(each, Classifier)]
        if len(classifiers) != 1:
            raise DataError(f"{type(self).__name__} needs a student with exactly one Classifier in it")
        classifiers[0].codebook = replace(classifiers[0].codebook, probabilities=True)
        classifiers[0].calibration = None
        return student

    def search(self, run: Run) -> None:
        run.round = 1
        run.target = next(index for index, part in enumerate(run.seed.parts) if part.codebook)
        run.chosen = self._calibrated(run, run.seed)

    def _calibrated(self, run: Run, source: Candidate) -> Candidate:
        return calibrated(run, source, self.precision, self.mix_penalties)

    def work(self, setup: Setup) -> tuple[Work, Work]:
        one_pass = Work(len(setup.choosing) / setup.sizes.rows)
        return one_pass, one_pass


def log_probabilities(run: Run, candidate: Candidate) -> tuple[list[int], Floats, Codes]:
    """The rows that came with probabilities, their logarithms, and each row's gold column."""
    answers, labels = run.board.answers[candidate], run.student.reader.labels
    tables = {
        row: answers[row].prediction.get("probabilities") for row in run.board.answered(candidate, run.board.rows)
    }
    tables = {row: table for row, table in sorted(tables.items()) if table}
    logs = np.log([[table.get(label, FLOOR) for label in labels] for table in tables.values()])
    columns = {label: column for column, label in enumerate(labels)}
    return list(tables), logs, np.array([columns[run.board.gold[row]] for row in tables], dtype=int)


def calibrated(run: Run, source: Candidate, precision: float | None, mix_penalties: Sequence[float]) -> Candidate:
    """`source` with the fit that cross-validates best, scored on its out-of-fold answers."""
    board, labels = run.board, run.student.reader.labels
    rows, logs, gold = log_probabilities(run, source)
    if len(rows) < _FEWEST_ROWS:
        run.warnings.append(
            f"not calibrated: that takes label probabilities for {_FEWEST_ROWS} rows, and the model gave {len(rows)}"
            + ("; needs_review does not reflect the precision asked for" if precision else "")
        )
        return source
    weights = board.metric.weights([board.gold[row] for row in rows])
    answers = board.answers[source]

    def answers_from(fitted: Floats, keep_labels: bool) -> dict[int, Answer]:
        changed = {}
        for row, line in zip(rows, np.exp(fitted), strict=True):
            label = answers[row].label if keep_labels else labels[line.argmax()]
            fields = {**answers[row].prediction, run.student.reader.field: label, "probabilities": None}
            prediction = dspy.Prediction(**fields | {"confidence": float(line[labels.index(label or "")])})
            changed[row] = Answer(label, prediction, board.metric.credit(run.student.rows[row], prediction))
        return answers | changed

    def score(given: dict[int, Answer]) -> float:
        counts = np.ones((1, len(board.rows)))
        return float(
            board.metric.values([board.gold[r] for r in board.rows], [given[r] for r in board.rows], counts)[0]
        )

    def log_loss(fitted: Floats) -> float:
        return float(-weights @ fitted[np.arange(len(gold)), gold])

    shift = _shift(gold, weights, len(labels))
    plain = Recipe(None)
    recipes = [Recipe(_PENALTY, shift)] + [Recipe(None, shift)] * bool(shift.any())
    recipes += [Recipe(_PENALTY, shift, penalty) for penalty in mix_penalties if len(labels) <= MOST_MIXED]
    unmoved = plain.cross_validate(logs, gold)
    recipe, given = plain, answers_from(unmoved, keep_labels=True)
    for each, fitted in sorted(((r, r.cross_validate(logs, gold)) for r in recipes), key=lambda p: log_loss(p[1])):
        moved = answers_from(fitted, keep_labels=False)
        if score(moved) - score(answers) >= (0 if log_loss(fitted) < log_loss(unmoved) else _CLEAR_GAIN):
            recipe, given = each, moved
            break
    fit = recipe.fit(logs, gold)
    keeps_temperature = recipe is not plain or log_loss(unmoved) < float(-weights @ logs[np.arange(len(gold)), gold])
    if not keeps_temperature:
        given = answers_from(logs, keep_labels=True)
    kept = "offsets kept" if fit.mix is None else "offsets and mix kept"
    run.note("calibration", kept if recipe is not plain else "offsets did not help in cross-validation", source)
    calibration = Calibration(
        model=run.student.lms[run.target].model,
        prompt=run.student.build(source.parts).predictors()[run.target].current_prompt().fingerprint,
        temperature=round(fit.temperature, 4) if keeps_temperature else 1.0,
        offsets={} if recipe is plain else dict(zip(labels, fit.offsets.round(4).tolist(), strict=True)),
        mix=_mix_table(fit, labels),
        review_below=precision and _threshold(run, given, rows, weights, precision),
    )
    result = run.variant(source, "calibration", calibration=calibration)
    result.spent, board.answers[result] = run.allowance.used, given
    return result


def _mix_table(fit: Fit, labels: list[str]) -> dict[str, dict[str, float]]:
    columns = [] if fit.mix is None else fit.mix.T.round(5).tolist()
    return {label: dict(zip(labels, column, strict=True)) for label, column in zip(labels, columns, strict=False)}


def _shift(gold: Codes, weights: Floats, labels: int) -> Floats:
    """The logarithm of each label's share in traffic over its share of the rows; 0 for a label with no rows."""
    shift = np.zeros(labels)
    shift[gold] = np.log(np.maximum(weights, 1e-3))
    return np.where(abs(shift) < 1e-9, 0.0, shift)


def _threshold(run: Run, given: dict[int, Answer], rows: list[int], weights: Floats, precision: float) -> float:
    confidence = np.array([given[row].prediction.confidence for row in rows])
    is_right = np.array([given[row].label == run.board.gold[row] for row in rows], dtype=float)
    threshold = review_threshold(confidence, is_right, weights, precision)
    if threshold is None:
        run.warnings.append(
            f"these {len(rows)} rows cannot vouch for a precision of {precision:g}, so every row will need review. "
            f"It takes at least {rows_needed(precision)} rows that are all answered rightly, and more if any is wrong."
        )
    return _REVIEW_ALL if threshold is None else threshold
