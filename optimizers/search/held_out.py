"""Scoring the student and the result on rows that no choice saw."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dspy

from ...lms.budget import Stopped
from ...lms.ledger import Ledger
from ...modules.evaluation import evaluate_on
from .report import Report


def tested(
    student: dspy.Module, compiled: dspy.Module, rows: Sequence[dspy.Example], ledger: Ledger, **options: Any
) -> Report:
    """The result's report, with the held-out figures and their verdict."""
    ledger.phase, ledger.round = "evaluate", 0
    report: Report = compiled.report
    try:
        report = replace(report, held_out_after=evaluate_on(ledger, compiled, rows, **options))
        report = replace(report, held_out_before=evaluate_on(ledger, student, rows, **options))
    except Stopped as stop:
        warning = f"the held-out rows were not all scored: {stop}"
        return replace(report, stop_reason=stop.reason, warnings=[*report.warnings, warning])
    except KeyboardInterrupt:
        return replace(report, stop_reason="interrupted")
    gain = report.gain
    if gain is None or gain.verdict != "worse":
        return report
    warning = f"the held-out rows' weighted F1 changed by {gain}. The result is rejected, and the student stands."
    return replace(report, stop_reason="worse", rejected=compiled, warnings=[*report.warnings, warning])
