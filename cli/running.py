"""The commands that run a saved classifier: evaluate and predict."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import DataError
from .file_options import Columns, Label
from .model_options import Caps, Model, embedder_named
from .options import INCOMPLETE, check_outputs, option

Saved = Annotated[Path, typer.Argument(help="A saved classifier.")]
File = Annotated[Path, typer.Argument(help="Rows: CSV, TSV, JSON Lines, JSON, Parquet or xlsx.")]
_QUICK_SAMPLE = 1000


@dataclass
class Loading:
    same_model: Annotated[
        bool, option("Model", "--model is the one that it was compiled for, under another name.", "--same-model")
    ] = False
    embedder: Annotated[str | None, option("Model", "The hosted embedder that it was compiled with, if any.")] = None


def load_program(path: Path, columns: Columns, model: Model, loading: Loading) -> Any:
    from ..modules.loading import load
    from ..modules.router import Router

    program = load(path, embedder=embedder_named(loading.embedder, model))
    if isinstance(program, Router) != bool(columns.group):
        raise DataError("--group must be given for a classifier that was compiled with it, and only then")
    program.set_lm(lm := model.lm())
    return program.same_model(lm.model) if loading.same_model else program


def price_file(program: Any, table: Any, columns: Columns, *, quickly: bool = False) -> Any:
    """With `quickly`, a smaller file gets a smaller sample, so that pricing it takes a small part of running it."""
    from ..modules.pricing import SAMPLE, price_job

    size = min(SAMPLE, max(_QUICK_SAMPLE, len(table) // 10)) if quickly else SAMPLE
    return price_job(program, columns.rows(table, program), size)


def evaluate(
    classifier: Saved,
    file: File,
    columns: Columns,
    model: Model,
    caps: Caps,
    loading: Loading,
    label: Label = None,
) -> None:
    """Score a saved classifier on labelled rows."""
    from ..modules.evaluation import evaluate

    program = load_program(classifier, columns, model, loading)
    result = evaluate(
        program,
        labelled_task(program, [file], columns, label).examples,
        budget=caps.budget(),
        num_threads=model.threads,
    )
    typer.echo((result.by_group if columns.group else result.per_label).round(3).to_string())
    last = f"accuracy {result.accuracy:.3f}"
    if result.is_multi_label:
        last = f"micro F1 {result.micro_f1:.3f}, all labels right {result.accuracy:.3f}"
    typer.echo(f"\nWeighted F1 {result.weighted_f1:.3f}, macro F1 {result.macro_f1:.3f}, {last}")
    if result.parents:
        typer.echo(f"By parent: weighted F1 {result.parents.weighted_f1:.3f}, accuracy {result.parents.accuracy:.3f}")
    counts = f"{len(result.gold)} rows, {result.invalid} invalid, {len(result.failed)} failed"
    if result.uncalibrated:
        counts += f", {result.uncalibrated} uncalibrated"
    typer.echo(f"{counts}. Cost: {result.cost}")


def labelled_task(program: Any, files: list[Path], columns: Columns, label: list[str] | None) -> Any:
    """The files' rows, with their inputs and labels as a saved classifier or router names them."""
    from ..modules.frames import input_names
    from ..tasks.taxonomy import Taxonomy

    books = [each.codebook for each in program.groups().values()]
    labels = {name: "" for book in books for name in book.spellings.values()}
    known = (
        Taxonomy(labels, renamed={old: new for book in books for old, new in book.renamed}) if len(books) == 1 else None
    )
    task = columns.feeding(program).task(files, label, known, books[0].multi_label)
    renamed = dict(zip(task.inputs, input_names(program), strict=True))
    task.examples = [_renamed(row, renamed) for row in task.examples]
    return task


def _renamed(row: Any, names: dict[str, str]) -> Any:
    """The row with its inputs under the classifier's names."""
    copy = type(row)({names.get(name, name): value for name, value in row.items()})
    copy = copy.with_inputs(*(names.get(name, name) for name in row.inputs()))
    copy._row = row._row
    return copy


def predict(
    classifier: Saved,
    file: File,
    columns: Columns,
    model: Model,
    caps: Caps,
    loading: Loading,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Default: FILE with .labelled in its name.")] = None,
    review: Annotated[
        Path | None, typer.Option(help="Send rows that need review to this sheet, and not to --out.")
    ] = None,
) -> None:
    """Label every row of a file. After a kill, the same command goes on where it stopped."""
    from ..modules.streaming import predict_file, unfinished

    check_outputs([classifier, file], [out, review])  # before a long file is read; again once all names are known
    program, budget = load_program(classifier, columns, model, loading), caps.budget()
    columns = columns.feeding(program)
    table = columns.table(file)
    out = out or _labelled(table)
    outputs = [path for path in (out, review) if path]
    check_outputs([classifier, file], [*outputs, *map(unfinished, outputs)])
    typer.echo(price_file(program, table, columns, quickly=True), err=True)
    done = predict_file(
        program,
        table,
        columns.inputs(),
        out,
        group=columns.group,
        review=review,
        budget=budget,
        num_threads=model.threads,
    )
    typer.echo(f"{done}. Cost: {done.cost}")
    typer.echo(f"Written to {' and '.join(str(path.resolve()) for path in done.files)}")
    for note in done.notes():
        typer.echo(note, err=True)
    if not done.is_finished:
        typer.echo(f"The run did not finish, so {out} was not written.", err=True)
        raise typer.Exit(INCOMPLETE)


def _labelled(table: Any) -> Path:
    """rows.labelled.csv, for rows.csv and rows.csv.gz alike."""
    path, suffix = table.path, table.source.suffix
    if table.source.is_compressed:
        path = path.with_suffix("")
    stem = path.stem if path.suffix.lower() == suffix else path.name
    written = {".txt": ".csv", ".ndjson": ".jsonl"}.get(suffix, suffix)
    return path.with_name(f"{stem}.labelled{written}")
