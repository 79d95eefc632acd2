"""Writing up a finished run."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ...lms.cost import Cost
from ...modules.evaluation import Evaluation, describe_failures
from ...tasks.splits import row_number
from .candidate import Candidate
from .report import Report
from .run import Run


def report_of(run: Run, method: str, cost: Cost) -> Report:
    board, best, student = run.board, run.best, run.student
    failed = {row_number(student.rows[row], row): error for row, error in board.failed.items()}
    evaluation = None
    if board.score(best) is not None:
        rows = sorted(board.rows)
        answers = [board.answers[best][row] for row in rows]
        evaluation = Evaluation(
            gold=[board.gold[row] for row in rows],
            predicted=[answer.label for answer in answers],
            label_shares=board.metric.label_shares,
            rows=[student.rows[row] for row in rows],
            predictions=[answer.prediction for answer in answers],
            failed=failed,
        )
    return Report(
        method=method,
        metric=board.metric.name,
        stop_reason=run.stop_reason,
        scored_on="training" if run.setup.choosing == run.setup.train else "validation",
        seed_score=board.score(run.seed),
        best_score=board.score(best),
        cost=cost,
        seconds=run.ledger.seconds,
        seed_prompt=student.prompt(run.seed.parts),
        prompt=student.prompt(best.parts),
        evaluation=evaluation,
        failed_rows=failed,
        warnings=[*run.setup.warnings, *run.warnings, *_concerns(run, failed)],
        candidate_rows=[_row(run, candidate, best) for candidate in run.candidates],
        note_rows=run.notes,
    )


def _concerns(run: Run, failed: Mapping[int, str]) -> list[str]:
    concerns = [describe_failures(failed)] if failed else []
    reasons = Counter(note["text"] for note in run.notes if note["kind"] == "unusable reply")
    reasons.update(candidate.problem for candidate in run.candidates if candidate.problem)
    if reasons and all(candidate.problem for candidate in run.candidates[1:]):
        why = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common(3))
        concerns.append(f"the prompt model gave no usable proposal ({why}), so the seed prompt stands")
    if run.board.score(run.best) is not None and not any(a.label for a in run.board.answers[run.best].values()):
        concerns.append("none of the task model's answers could be read as a label")
    return concerns


def _row(run: Run, candidate: Candidate, best: Candidate) -> dict[str, Any]:
    score, answers = run.board.score(candidate), run.board.answers[candidate]
    spent = candidate.spent if score is not None else None
    if candidate.problem:
        status = f"rejected: {candidate.problem}"
    else:
        status = (
            "chosen" if candidate is best else "scored" if score is not None else "dropped" if answers else "unscored"
        )
    prompt = run.student.prompt(candidate.parts)
    return {
        "id": candidate.id,
        "parent": candidate.parent and candidate.parent.id,
        "round": candidate.round,
        "origin": candidate.origin,
        "status": status,
        "score": score,
        "rows": len(run.board.answered(candidate, run.board.rows)),
        "invalid": sum(answer.label is None for answer in answers.values()),
        "length": len(prompt),
        "list_tokens": spent and spent.tokens,
        "list_usd": spent and spent.usd,
        "instructions": "\n\n".join(part.instructions for part in candidate.parts),
        "prompt": prompt,
    }


def report_of_groups(groups: dict[str, Report]) -> Report:
    """The groups' reports as one, still without the whole job's cost and time."""
    first = next(iter(groups.values()))
    sizes = {name: len(report.evaluation.gold) if report.evaluation else 0 for name, report in groups.items()}

    def mean(name: str) -> float | None:
        if not all(sizes.values()):
            return None
        return float(sum(getattr(groups[group], name) * size for group, size in sizes.items()) / sum(sizes.values()))

    reasons = {report.stop_reason for report in groups.values()}
    return Report(
        method=first.method,
        metric=first.metric,
        stop_reason=next((reason for reason in ("interrupted", "budget") if reason in reasons), "done"),
        scored_on=first.scored_on,
        seed_score=mean("seed_score"),
        best_score=mean("best_score"),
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
