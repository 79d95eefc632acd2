"""What `compile` saves and prints when it is done."""

import os
from pathlib import Path
from typing import Any

import typer

from .options import INCOMPLETE, INTERRUPTED, WORSE

_LABELS_SHOWN = 20


def save_result(compiled: Any, out: Path, page: Path | None, run_dir: os.PathLike[str]) -> None:
    """Unfinished work takes a name only while no other work has it, and worse work takes none."""
    from ..modules.streaming import unfinished

    report = compiled.report
    if report is None:
        compiled.save(out)
        typer.echo(f"Prompt:\n\n{_prompts(compiled)}\n\nWith no labelled rows, nothing was fitted or scored.")
        typer.echo(f"Saved to {out.resolve()}")
        return
    is_worse = report.stop_reason == "worse"
    is_set_aside = is_worse or (not report.is_finished and out.exists())
    saved_as = unfinished(out) if is_set_aside else out
    if not is_worse:
        compiled.save(saved_as)
    if report.is_finished:
        unfinished(out).unlink(missing_ok=True)
    _print_report(report)
    if not is_worse:
        typer.echo(f"Saved to {saved_as.resolve()}")
    if page:
        from ..studies.pages import html_report

        html_report(compiled).save(page := unfinished(page) if is_set_aside else page)
        typer.echo(f"Report in {page.resolve()}")
    if is_worse:
        kept = Path(run_dir, "rejected.json")
        typer.echo(
            f"The result is worse than what it started from, so {out} was not written. It is in {kept}.", err=True
        )
        raise typer.Exit(WORSE)
    if is_set_aside:
        typer.echo(f"The compile did not finish, so {out} is as it was.", err=True)
    if report.stop_reason == "interrupted":
        typer.echo("Interrupted. The best prompt so far is saved; run the same command to go on.", err=True)
        raise typer.Exit(INTERRUPTED)
    if is_set_aside:
        raise typer.Exit(INCOMPLETE)


def _prompts(program: Any) -> str:
    return "\n\n".join(each.prompt for each in program.groups().values())


def _print_report(report: Any) -> None:
    typer.echo(f"Prompt:\n\n{report.prompt}\n")
    _print_recall(report)
    before, after = report.held_out_before, report.held_out_after
    if before and after:
        scores = f"{before.weighted_f1:.3f} before, {after.weighted_f1:.3f} after"
        typer.echo(f"{report.tested_by.capitalize()} weighted F1: {scores}")
        if report.model_before:
            typer.echo(f"Before is on {report.model_before}, and after on {report.model}")
        if after.is_multi_label:
            typer.echo(f"Micro F1: {before.micro_f1:.3f} before, {after.micro_f1:.3f} after")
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
