"""What `compile` prints when it is done."""

from typing import Any

import typer

_LABELS_SHOWN = 20


def print_report(report: Any) -> None:
    typer.echo(f"Prompt:\n\n{report.prompt}\n")
    _print_recall(report)
    before, after = report.held_out_before, report.held_out_after
    if before and after:
        typer.echo(f"Held-out weighted F1: {before.weighted_f1:.3f} before, {after.weighted_f1:.3f} after")
        typer.echo(f"Change on {len(after.gold)} rows: {report.gain}. Invalid answers: {after.invalid}")
        if report.groups:
            table = after.by_group.assign(weighted_f1_before=before.by_group.weighted_f1)
            typer.echo(table.round(3).to_string())
    elif report.best_score is not None:
        scores = f"{report.seed_score:.3f} before, {report.best_score:.3f} after"
        typer.echo(f"No held-out figure. On the {report.scored_on} rows, which flatter it, {report.metric}: {scores}")
    for name, each in (report.groups or {"": report}).items():
        if each.distillation:
            typer.echo(f"{name}: {each.distillation}" if name else each.distillation)
    if report.precision and report.review_share is not None:
        typer.echo(f"Review: {report.review_share:.0%} of rows need it")
    if report.bill:
        typer.echo(f"In production: {report.seed_bill} before; {report.bill} after")
    typer.echo(f"The classifier holds {report.training_texts:,} training texts")
    typer.echo(f"Cost: {report.cost}. {report.seconds:.0f} seconds. Stop reason: {report.stop_reason}")


def _print_recall(report: Any) -> None:
    table = report.recall
    if table.empty:
        return
    shown = table.loc[(table.after - table.before).sort_values(kind="stable").index[:_LABELS_SHOWN]]
    which = "" if len(shown) == len(table) else f", for the {len(shown)} of {len(table)} labels that gained least"
    typer.echo(f"Recall{which}:\n{shown.round(2).rename_axis(None).to_string()}\n")
