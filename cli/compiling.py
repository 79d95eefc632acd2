"""The commands that compile: demo, compile and compare."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import DataError
from .compile_summary import print_report
from .distilling import Distilling, distilled
from .file_options import Columns
from .model_options import Caps, Model
from .options import INCOMPLETE, INTERRUPTED, WORSE, check_outputs
from .search_options import METHODS, Search

File = Annotated[Path, typer.Argument(help="Labelled rows: CSV, TSV, JSON Lines, JSON, Parquet or xlsx.")]
Method = Annotated[str, typer.Option(help=", ".join(METHODS) + ".")]
Seed = Annotated[int, typer.Option(help="Fixes the split and every random choice.", min=0)]
RunDir = Annotated[Path | None, typer.Option(help="Where the run is kept, to go on later. Default: beside --out.")]
Html = Annotated[Path | None, typer.Option(help="Also write an HTML report here.")]


def prepare(file: Path, columns: Columns, search: Search, model: Model, method: str, seed: int, caps: Caps) -> Any:
    """The teleprompter, the seed program, and the training and held-out rows."""
    from ..optimizers.calibration.optimizer import HeadOptimizer
    from ..studies.holdout import trial

    task = columns.task(file, search.label)
    rows, program = trial(task, search.rows_a_label, search.test_rows, seed), search.program(task)
    program.set_lm(model.lm())
    common = {"seed": seed, "budget": caps.budget(), "num_threads": model.threads}
    common["label_shares"] = search.label_shares() or rows.label_shares
    (optimizer,) = search.optimizers([method.lower()], model, prompt_model=search.prompt_lm(model), **common).values()
    if not isinstance(optimizer, HeadOptimizer):
        return optimizer, program, rows.train, rows.test
    optimizer.asked_per_label = search.per_label
    return optimizer, program, rows.kept, rows.test


def compile_(
    file: File,
    columns: Columns,
    search: Search,
    model: Model,
    caps: Caps,
    distilling: Distilling,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to save the classifier.")] = Path("classifier.json"),
    method: Method = "codebook",
    seed: Seed = 0,
    run_dir: RunDir = None,
    report: Html = None,
) -> None:
    """Compile a classifier, and report its F1 on held-out rows before and after."""
    from ..lms.inheritance import Inheriting, format_1_runs
    from ..modules.streaming import unfinished

    check_outputs(list(filter(None, [file, distilling.unlabelled])), [out, report])
    if out.suffix != ".json":
        raise DataError(f"--out must end in .json, got {out}")
    check_outputs([file, out], [unfinished(path) for path in (out, report) if path])
    optimizer, program, train, test = prepare(file, columns, search, model, method, seed, caps)
    distill, unlabelled = (
        distilling.optimizer(optimizer),
        distilling.unlabelled and columns.table(distilling.unlabelled),
    )
    root = out.with_suffix(".run")
    optimizer.run_dir = run_dir or Inheriting(root / optimizer.run_name(program, trainset=train), format_1_runs(root))
    typer.echo(f"{type(optimizer).__name__}: {len(train):,} training rows, {len(test)} held out", err=True)
    compiled = optimizer.compile(program, trainset=train, testset=test)
    if distill and compiled.report.is_finished:
        compiled = distilled(distill, optimizer, compiled, lambda: columns.rows(unlabelled), train, test)
    ending = compiled.report.stop_reason
    # Unfinished work takes a name only while no other work has it.
    is_set_aside = ending == "worse" or (not compiled.report.is_finished and out.exists())
    saved_as = unfinished(out) if is_set_aside else out
    if ending != "worse":
        compiled.save(saved_as)
    if compiled.report.is_finished:
        unfinished(out).unlink(missing_ok=True)
    print_report(compiled.report)
    if ending != "worse":
        typer.echo(f"Saved to {saved_as.resolve()}")
    if report:
        from ..studies.pages import html_report

        html_report(compiled).save(page := unfinished(report) if is_set_aside else report)
        typer.echo(f"Report in {page.resolve()}")
    if ending == "worse":
        kept = Path(optimizer.run_dir, "rejected.json")
        typer.echo(f"The result is worse than the seed prompt, so {out} was not written. It is in {kept}.", err=True)
        raise typer.Exit(WORSE)
    if is_set_aside:
        typer.echo(f"The compile did not finish, so {out} is as it was.", err=True)
    if ending == "interrupted":
        typer.echo("Interrupted. The best prompt so far is saved; run the same command to go on.", err=True)
        raise typer.Exit(INTERRUPTED)
    if is_set_aside:
        raise typer.Exit(INCOMPLETE)


def demo(
    model: Model,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to save the classifier.")] = Path("tours.json"),
    report: Html = None,
) -> None:
    """Compile a bundled, model-written sample of tour listings. Needs no key and no file."""
    sample = Path(__file__).parent.parent / "tasks" / "tours.csv"
    search = Search(instructions="Pick the tour's category.")
    compile_(sample, Columns(), search, model, Caps(), Distilling(), out, report=report)


def compare(
    file: File,
    columns: Columns,
    search: Search,
    model: Model,
    caps: Caps,
    method: Annotated[
        list[str] | None, typer.Option(help=f"Repeat for each of {', '.join(METHODS)}, gepa, miprov2. Default: ours.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="How many splits.", min=1)] = 1,
    grid: Annotated[list[str] | None, typer.Option(help="Values to try, such as depth=2,5. May be repeated.")] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to write the table.")] = Path("comparison.csv"),
    run_dir: RunDir = None,
    report: Html = None,
) -> None:
    """Compare methods on the same splits: held-out F1 against cost."""
    import dspy

    from .. import studies
    from ..studies.peers import PEERS
    from ..tasks.atomic import replacing
    from ..tasks.writers import inert

    check_outputs([file], [out, report])
    if out.suffix != ".csv" or any("=" not in each for each in grid or []):
        raise DataError("--out must end in .csv, and each --grid must look like depth=2,5")
    values = {name.replace("-", "_"): _grid_values(rest) for name, rest in (g.split("=", 1) for g in grid or [])}
    task, lm = columns.task(file, search.label), model.lm()
    common = {"prompt_model": search.prompt_lm(model) or lm, "num_threads": model.threads}
    with dspy.context(lm=lm):
        names = [name.lower() for name in method or METHODS]
        shares = search.label_shares()
        ours = search.optimizers([name for name in names if name not in PEERS], model, label_shares=shares, **common)
        methods = {name: ours.get(name) or PEERS[name](**common) for name in names}
        table = studies.compare(
            search.program(task),
            task,
            methods,
            seeds=range(seeds),
            grid=values,
            per_label=search.rows_a_label,
            test_rows=search.test_rows,
            budget=caps.budget(),
            run_dir=run_dir or out.with_suffix(".run"),
            num_threads=model.threads,
        )
    with replacing(out) as draft:
        table.map(inert).to_csv(draft, index=False)
    shown = ["weighted_f1", "gain_low", "gain_high", "verdict", "invalid", "compile_usd", "usd_per_1000_rows"]
    typer.echo(table[["method", *values, "seed", *shown, "stop_reason"]].round(4).to_string(index=False, na_rep="-"))
    typer.echo(f"Table in {out.resolve()}")
    if report:
        studies.html_report(table).save(report)


def _grid_values(listed: str) -> list[Any]:
    """Numbers, true, false and null as such, and anything else as text."""
    values = []
    for word in map(str.strip, listed.split(",")):
        try:
            values.append(json.loads(word.lower()))
        except ValueError:
            values.append(word)
    return values
