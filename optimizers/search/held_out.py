"""Scoring the student and the result on rows that no choice saw."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import dspy

from ...lms.budget import Stopped
from ...lms.ledger import Ledger
from ...modules.classifier import Classifier
from ...modules.evaluation import Evaluation, evaluate_on
from ...modules.evidence.lines import to_line
from ...modules.gold import LabelReader
from ...modules.memory import Memory, Trial, known_key
from ...modules.programs import clone
from ...modules.stages import CalibrationWarning
from ...tasks.holding_out import Copies, deal_folds
from .report import Report, RowBill

Rows = Sequence[dspy.Example]


class Folds:
    """Cross-validation of a whole compile: each fold is answered by a program that was compiled without it."""

    def __init__(
        self, rows: Rows, labels: Sequence[str], count: int, seed: int, compile_on: Callable[[Rows], dspy.Module]
    ) -> None:
        self._all, self._compile_on, self._copies = rows, compile_on, Copies(rows, labels)
        self._folds = deal_folds(rows, self._copies, count, seed)
        self.rows = [rows[index] for fold in self._folds for index in fold]
        self.warnings = self._copies.warnings

    def __len__(self) -> int:
        return len(self._folds)

    def evaluation(self, ledger: Ledger, **options: Any) -> Evaluation:
        parts = []
        for fold in self._folds:
            program = self._compile_on([self._all[index] for index in self._copies.apart_from(fold)])
            if not program.report.is_finished:
                raise Stopped(program.report.stop_reason, "a fold's compile did not finish")
            ledger.phase, ledger.round = "evaluate", 0
            with warnings.catch_warnings(action="ignore", category=CalibrationWarning):  # of no program that ships
                parts.append(evaluate_on(ledger, program, [self._all[index] for index in fold], **options))
        lists = ("gold", "predicted", "rows", "predictions")
        joined: dict[str, Any] = {name: [each for part in parts for each in getattr(part, name)] for name in lists}
        return Evaluation(**joined, failed={row: why for part in parts for row, why in part.failed.items()})


def tested(student: dspy.Module, compiled: dspy.Module, rows: Rows | Folds, ledger: Ledger, **options: Any) -> Report:
    """The result's report, with the figures and their verdict. The result remembers its answers."""
    ledger.phase, ledger.round = "evaluate", 0
    report: Report = compiled.report
    try:
        if isinstance(rows, Folds):
            after = rows.evaluation(ledger, **options)
            report, rows = replace(report, folds=len(rows), warnings=[*report.warnings, *rows.warnings]), rows.rows
        else:
            after = evaluate_on(ledger, compiled, rows, **options)
        report = replace(report, held_out_after=after)
        report = _as_remembered(student, rows, report) or replace(
            report, held_out_before=evaluate_on(ledger, _fair_rival(student, rows, report), rows, **options)
        )
    except Stopped as stop:
        warning = f"the held-out rows were not all scored: {stop}"
        return replace(report, stop_reason=stop.reason, warnings=[*report.warnings, warning])
    except KeyboardInterrupt:
        return replace(report, stop_reason="interrupted")
    if isinstance(compiled, Classifier):
        _remember(compiled, after, report)
    if report.gain is None or report.gain.verdict != "worse":
        return report
    change = f"the {report.tested_by} weighted F1 changed by {report.gain}"
    if report.model_before:  # the old model's fit is of no use on this one, so there is nothing to fall back on
        return replace(report, warnings=[*report.warnings, f"from {report.model_before} to {report.model}, {change}"])
    warning = f"{change}. The result is rejected, and the student stands."
    return replace(report, stop_reason="worse", rejected=compiled, warnings=[*report.warnings, warning])


def unfitted(program: dspy.Module) -> dspy.Module:
    """A copy with its prompts alone."""
    copy = clone(program)
    for each in copy.predictors():
        if isinstance(each, Classifier):
            each.calibration = each.cascade = None
    return copy


def _fair_rival(student: dspy.Module, rows: Rows, report: Report) -> dspy.Module:
    """A fit that may have seen the rows would beat any honest result, so the student then goes without."""
    learnt = student.memory.labelled if isinstance(student, Classifier) and student.memory else {}
    if not report.folds and not (learnt and any(known_key(student.codebook, row) in learnt for row in rows)):
        return student
    rival = unfitted(student)
    for each in rival.predictors():
        if isinstance(each, Classifier):
            each.precision = None
    return rival


def _remember(classifier: Classifier, evaluation: Evaluation, report: Report) -> None:
    labels = classifier.codebook.labels
    pairs = zip(evaluation.rows, evaluation.predicted, strict=True)
    answers = {known_key(classifier.codebook, row): to_line(labels, answer, None) for row, answer in pairs}
    bill = report.bill or (None, None)
    trial = Trial(classifier.compiled_for or "", classifier.stamp, report.folds, dict(sorted(answers.items())), *bill)
    classifier.memory = replace(classifier.memory or Memory(labels), trial=trial)


def _as_remembered(student: dspy.Module, rows: Rows, report: Report) -> Report | None:
    """With the student's answers from its own compile. They are free, need no access to a model that it has left, and
    come from before it learnt the rows. For the last two reasons it is enough that they cover most rows."""
    memory = student.memory if isinstance(student, Classifier) else None
    if memory is None or (trial := memory.trial) is None or trial.stamp != student.stamp:
        return None
    has_moved = report.model not in (trial.model, *student.same_models)
    known = [row for row in rows if known_key(student.codebook, row) in trial.answers]
    if len(known) < (len(rows) / 2 if has_moved or trial.folds else len(rows)):
        return None
    before = Evaluation(
        gold=LabelReader(student, known).gold,
        predicted=[memory.target(trial.answers[known_key(student.codebook, row)]) for row in known],
        rows=known,
        predictions=[dspy.Prediction() for _ in known],
    )
    bill = report.seed_bill if trial.tokens_a_row is None else RowBill(trial.tokens_a_row, trial.usd_per_1000_rows)
    return replace(report, held_out_before=before, seed_bill=bill, model_before=trial.model if has_moved else None)
