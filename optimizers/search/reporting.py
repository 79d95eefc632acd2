"""Writing up a finished run."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import dspy

from ...lms.cost import Cost
from ...modules.evaluation import Evaluation, describe_failures
from ...tasks.splits import row_number
from .candidate import Candidate
from .production import row_bill
from .record import Record
from .report import Report, RowBill
from .run import Run

_REPLY_CHARS = 200


def report_of(run: Run, record: Record, compiled: dspy.Module, method: str, cost: Cost) -> Report:
    board, best, student = run.board, run.best, run.setup.student
    failed = {row_number(student.rows[row], row): error for row, error in board.failed.items()}
    classifiers = [compiled.predictors()[place] for place in student.classifiers]
    return Report(
        method=method,
        metric=board.metric.name,
        stop_reason=record.stop_reason,
        scored_on="validation" if run.setup.has_validation_rows else "training",
        seed_score=board.score(run.seed),
        best_score=board.score(best),
        cost=cost,
        seconds=run.ledger.seconds,
        seed_prompt=student.prompt(run.seed.states),
        prompt=student.prompt(best.states)
        if record.stop_reason != "refused"
        else classifiers[0].current_prompt().described,
        seed_bill=row_bill(run, run.seed),
        bill=row_bill(run, best),
        training_texts=sum(each.training_texts for each in classifiers),
        precision=next((each.precision for each in classifiers if each.precision), None),
        model=", ".join(dict.fromkeys(lm.model for lm in student.lms)),
        review_below=next((each.calibration.review_below for each in classifiers if each.calibration), None),
        seed_evaluation=_evaluation(run, run.seed, failed),
        evaluation=_evaluation(run, best, failed),
        failed_rows=failed,
        warnings=[*run.setup.warnings, *record.warnings, *_concerns(run, record, failed)],
        candidate_rows=[_row(run, candidate, best) for candidate in record.candidates],
        note_rows=record.notes,
    )


def _evaluation(run: Run, candidate: Candidate, failed: dict[int, str]) -> Evaluation | None:
    board, rows = run.board, sorted(run.board.rows)
    if board.score(candidate) is None:
        return None
    answers = [board.answers[candidate][row] for row in rows]
    return Evaluation(
        gold=[board.gold[row] for row in rows],
        predicted=[answer.label for answer in answers],
        label_shares=board.metric.label_shares,
        rows=[run.setup.student.rows[row] for row in rows],
        predictions=[answer.prediction for answer in answers],
        failed=failed,
    )


def _concerns(run: Run, record: Record, failed: Mapping[int, str]) -> list[str]:
    concerns = [describe_failures(failed)] if failed else []
    reasons = Counter(note["text"] for note in record.notes if note["kind"] == "unusable reply")
    reasons.update(candidate.problem for candidate in record.candidates if candidate.problem)
    if reasons and all(candidate.problem for candidate in record.candidates[1:]):
        why = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common(3))
        concerns.append(f"the prompt model gave no usable proposal ({why}), so the seed prompt stands")
    answers = run.board.answers[run.best].values()
    if run.board.score(run.best) is not None and all(answer.label is None for answer in answers):
        reply = next(iter(answers)).prediction.get("reply")
        example = "" if reply is None else f"; one was {reply[:_REPLY_CHARS]!r}"
        concerns.append(f"none of the task model's answers could be read as a label{example}")
    return concerns


def _status(run: Run, candidate: Candidate, best: Candidate) -> str:
    if candidate.problem:
        return f"rejected: {candidate.problem}"
    if candidate is best:
        return "chosen"
    if run.board.score(candidate) is not None:
        return "scored"
    return "dropped" if run.board.answers[candidate] else "unscored"


def _row(run: Run, candidate: Candidate, best: Candidate) -> dict[str, Any]:
    score, answers = run.board.score(candidate), run.board.answers[candidate]
    spent = candidate.spent if score is not None else None
    bill = row_bill(run, candidate) if score is not None else None
    prompt = run.setup.student.prompt(candidate.states)
    return {
        "id": candidate.id,
        "parent": candidate.parent and candidate.parent.id,
        "round": candidate.round,
        "origin": candidate.origin,
        "status": _status(run, candidate, best),
        "score": score,
        "rows": len(run.board.answered(candidate, run.board.rows)),
        "invalid": sum(answer.label is None for answer in answers.values()),
        "length": len(prompt),
        "tokens_a_row": bill and bill.tokens,
        "usd_per_1000_rows": bill and bill.usd_per_1000,
        "list_tokens": spent and spent.tokens,
        "list_usd": spent and spent.usd,
        "instructions": "\n\n".join(state.instructions for state in candidate.states),
        "prompt": prompt,
    }


def report_of_groups(groups: dict[str, Report]) -> Report:
    """The groups' reports as one, still without the whole job's cost and time."""
    first = next(iter(groups.values()))
    sizes = {name: len(report.evaluation.gold) if report.evaluation else 0 for name, report in groups.items()}

    def mean(values: list[Any]) -> Any:
        if not all(sizes.values()) or None in values:
            return None
        return sum(value * size for value, size in zip(values, sizes.values(), strict=True)) / sum(sizes.values())

    def mean_bill(bills: list[Any]) -> RowBill | None:
        if None in bills or not all(sizes.values()):
            return None
        return RowBill(mean([bill.tokens for bill in bills]), mean([bill.usd_per_1000 for bill in bills]))

    reports = list(groups.values())
    reasons = {report.stop_reason for report in groups.values()}
    return Report(
        method=first.method,
        metric=first.metric,
        stop_reason=next((reason for reason in ("interrupted", "budget") if reason in reasons), "done"),
        scored_on=first.scored_on,
        seed_score=mean([report.seed_score for report in reports]),
        best_score=mean([report.best_score for report in reports]),
        seed_bill=mean_bill([report.seed_bill for report in reports]),
        bill=mean_bill([report.bill for report in reports]),
        training_texts=sum(report.training_texts for report in reports),
        precision=first.precision,
        model=first.model,
        cost=Cost(),
        seconds=0,
        seed_prompt="\n\n".join(f"[{name}]\n{report.seed_prompt}" for name, report in groups.items()),
        prompt="\n\n".join(f"[{name}]\n{report.prompt}" for name, report in groups.items()),
        failed_rows={row: why for report in groups.values() for row, why in report.failed_rows.items()},
        warnings=[f"{name}: {warning}" for name, report in groups.items() for warning in report.warnings],
        groups=groups,
        candidate_rows=[{"group": name, **row} for name, report in groups.items() for row in report.candidate_rows],
        note_rows=[note for report in groups.values() for note in report.note_rows],
    )
