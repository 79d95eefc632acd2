"""The commands that write a sheet for a person: suggest, audit and diff."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import check_choice
from .file_options import Columns, Label
from .model_options import HOSTED, Caps, Model, embedder_named
from .options import INCOMPLETE, WORSE, check_outputs, option
from .running import File, Loading, Saved, labelled_task, load_program

Sheet = Annotated[Path, typer.Option("--out", "-o", help="The sheet. In xlsx its right_label is a drop-down.")]
Embedder = Annotated[str | None, typer.Option(help="A Hugging Face model, openai/ and a hosted one, or 'none'.")]
_SHOWN = 10


def _embedder(name: str | None) -> Any:
    from ..lms.embedders import DEFAULT_MODEL

    return embedder_named(name or DEFAULT_MODEL, Model())


def _classifier(path: Path, embedder: str | None, job: str) -> Any:
    from ..modules.loading import load
    from ..studies.sheet import one_classifier

    return one_classifier(
        load(path, embedder=_embedder(embedder) if (embedder or "").startswith(HOSTED) else None), job
    )


def suggest(
    classifier: Annotated[Path, typer.Argument(help="A saved classifier, or a table of the labels.")],
    file: File,
    columns: Columns,
    n: Annotated[int, typer.Option("-n", help="How many rows.", min=1)] = 50,
    out: Sheet = Path("next.xlsx"),
    labelled: Annotated[
        list[Path] | None, typer.Option(help="Labelled rows that the classifier was not compiled on; repeat it.")
    ] = None,
    label: Label = None,
    multi_label: Annotated[bool, typer.Option("--multi-label", help="With a table of labels: as for compile.")] = False,
    embedder: Embedder = None,
    seed: Annotated[int, typer.Option(help="Fixes every random choice.", min=0)] = 0,
) -> None:
    """Pick the rows that are most worth labelling. It calls no model."""
    from ..modules.classifier import Classifier
    from ..modules.columns import drop_down
    from ..studies.suggesting import ADDED, suggestions
    from ..tasks.sheet_writer import check_not_filled_in, write_sheet
    from ..tasks.sheets import SUGGEST
    from ..tasks.taxonomy import read_labels

    check_outputs([classifier, file, *(labelled or [])], [out])
    check_not_filled_in(out)
    if classifier.suffix.lower() == ".json":
        program = _classifier(classifier, embedder, "suggest")
    else:
        labels = read_labels(classifier, encoding=columns.encoding)
        program = Classifier(labels, inputs=list(columns.inputs().texts), multi_label=multi_label)
    columns = columns.feeding(program)
    known = labelled_task(program, labelled, columns, label).examples if labelled else []
    table = columns.table(file)
    found = suggestions(program, columns.numbered_rows(table, program), n, known, _embedder(embedder), seed)
    write_sheet(out, table, {number: each.cells for number, each in found.items()}, ADDED, SUGGEST, drop_down(program))
    typer.echo(
        f"{len(found):,} of {len(table):,} rows are in {out.resolve()}. Fill in right_label, and give it to compile."
    )


def audit(
    classifier: Saved,
    file: File,
    columns: Columns,
    out: Sheet = Path("audit.xlsx"),
    label: Label = None,
    embedder: Embedder = None,
) -> None:
    """List labelled rows whose label is probably wrong, and labels that seem to be one. It calls no model."""
    from ..modules.columns import drop_down
    from ..studies.auditing import ADDED, findings
    from ..tasks.sheet_writer import check_not_filled_in, write_sheet
    from ..tasks.sheets import AUDIT
    from ..tasks.targets import as_cell

    check_outputs([classifier, file], [out])
    check_not_filled_in(out)
    program = _classifier(classifier, embedder, "audit")
    columns = columns.feeding(program)
    rows = labelled_task(program, [file], columns, label).examples
    found = findings(program, rows, _embedder(embedder))
    by_number = {rows[place]._row: cells for place, cells in found.cells.items()}
    write_sheet(out, columns.table(file), by_number, ADDED, AUDIT, drop_down(program))
    for place, cells in list(found.cells.items())[:_SHOWN]:
        given, chance = as_cell(found.gold[place]), cells["chance_wrong"]
        typer.echo(
            f"Row {rows[place]._row}: {given}, likelier {cells['likelier_label']} ({chance:.0%} that it is wrong)"
        )
    for one, other in found.same_labels:
        typer.echo(f"{one!r} and {other!r} seem to be one label")
    typer.echo(f"{len(by_number):,} of {len(rows):,} rows are in {out.resolve()}. Give it to compile beside {file}.")


def diff(
    old: Saved,
    new: Saved,
    file: Annotated[Path, typer.Argument(help="Rows that neither was compiled on, labelled or not.")],
    columns: Columns,
    model: Model,
    caps: Caps,
    loading: Loading,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write the rows that changed here, as a sheet.")
    ] = None,
    label: Label = None,
    old_model: Annotated[str | None, option("Model", "The old classifier's model. Default: --model.")] = None,
    require: Annotated[str, typer.Option(help="For exit status 0: not-worse, or better.")] = "not-worse",
) -> None:
    """Say whether the new classifier is better. Exit status: 4 if it falls short, 3 if that takes labels to tell."""
    from ..modules.columns import drop_down
    from ..studies import diffing
    from ..tasks.labels import fold
    from ..tasks.sheet_writer import check_not_filled_in, write_sheet
    from ..tasks.sheets import DIFF, RIGHT_LABEL

    check_choice("--require", require, ("not-worse", "better"))
    check_outputs([old, new, file], [out])
    if out:
        check_not_filled_in(out)
    before = load_program(old, columns, replace(model, model=old_model, price=None) if old_model else model, loading)
    after = load_program(new, columns, model, loading)
    columns = columns.feeding(after)
    table = columns.table(file)
    if label or {"label", RIGHT_LABEL} & set(map(fold, table.columns)):
        numbered = {row._row: row for row in labelled_task(after, [file], columns, label).examples}
    else:
        numbered = dict(columns.numbered_rows(table, after))
    result = diffing.diff(before, after, list(numbered.values()), budget=caps.budget(), num_threads=model.threads)
    if result.new:
        typer.echo(result.per_label.round(3).rename_axis(None).to_string() + "\n")
    numbers = list(numbered)
    changed = {numbers[place]: cells for place, cells in result.changed_cells.items()}
    for number, cells in list(changed.items())[:_SHOWN]:
        typer.echo(f"Row {number}: {cells['old_label']} became {cells['new_label']}")
    typer.echo(f"{result}\nCost: {result.cost}")
    if out:
        write_sheet(out, table, changed, diffing.ADDED, DIFF, drop_down(after))
        typer.echo(f"The rows that changed are in {out.resolve()}")
    if result.verdict == diffing.UNDECIDED:
        raise typer.Exit(INCOMPLETE)
    if result.verdict == "worse" or (require == "better" and result.verdict != "better"):
        raise typer.Exit(WORSE)
