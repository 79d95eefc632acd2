"""The commands that compile: demo, compile, estimate and compare."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import DataError
from .file_options import Columns
from .model_options import Caps, Model
from .options import check_outputs
from .search_options import METHODS, Search

File = Annotated[Path, typer.Argument(help="Labelled rows: CSV, TSV, JSON Lines, JSON, Parquet or xlsx.")]
Method = Annotated[str, typer.Option(help=", ".join(METHODS) + ".")]
Seed = Annotated[int, typer.Option(help="Fixes the split and every random choice.", min=0)]
RunDir = Annotated[Path | None, typer.Option(help="Where the run is kept, to go on later. Default: beside --out.")]
Html = Annotated[Path | None, typer.Option(help="Also write an HTML report here.")]
INTERRUPTED = 130


def _prepare(file: Path, columns: Columns, search: Search, model: Model, method: str, seed: int, caps: Caps) -> Any:
    from ..studies.holdout import trial

    task = columns.task(file, search.label)
    rows, program = trial(task, search.per_label, search.test_rows, seed), search.program(task)
    program.set_lm(model.lm())
    common = {"seed": seed, "budget": caps.budget(), "num_threads": model.threads, "label_shares": rows.label_shares}
    return search.optimizer(method, prompt_model=search.prompt_lm(model), **common), program, rows


def compile_(
    file: File,
    columns: Columns,
    search: Search,
    model: Model,
    caps: Caps,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to save the classifier.")] = Path("classifier.json"),
    method: Method = "codebook",
    seed: Seed = 0,
    run_dir: RunDir = None,
    report: Html = None,
) -> None:
    """Compile a classifier, and report its F1 on held-out rows before and after."""
    check_outputs([file], [out, report])
    if out.suffix != ".json":
        raise DataError(f"--out must end in .json, got {out}")
    optimizer, program, rows = _prepare(file, columns, search, model, method, seed, caps)
    optimizer.run_dir = run_dir or out.with_suffix(".run") / optimizer.run_name(program, trainset=rows.train)
    typer.echo(f"{type(optimizer).__name__}: {len(rows.train)} training rows, {len(rows.test)} held out", err=True)
    compiled = optimizer.compile(program, trainset=rows.train, testset=rows.test)
    compiled.save(out)
    _print_report(compiled.report)
    typer.echo(f"Saved to {out.resolve()}")
    if report:
        from ..studies.pages import html_report

        html_report(compiled).save(report)
        typer.echo(f"Report in {report.resolve()}")
    if compiled.report.stop_reason == "interrupted":
        typer.echo("Interrupted. The best prompt so far is saved; run the same command to go on.", err=True)
        raise typer.Exit(INTERRUPTED)


def _print_report(report: Any) -> None:
    from ..studies.intervals import gain_between

    typer.echo(f"Prompt:\n\n{report.prompt}\n")
    before, after = report.held_out_before, report.held_out_after
    if before and after:
        typer.echo(f"Held-out weighted F1: {before.weighted_f1:.3f} before, {after.weighted_f1:.3f} after")
        typer.echo(f"Change on {len(after.gold)} rows: {gain_between(before, after)}. Invalid answers: {after.invalid}")
        if report.groups:
            table = after.by_group.assign(weighted_f1_before=before.by_group.weighted_f1)
            typer.echo(table.round(3).to_string())
    elif report.best_score is not None:
        scores = f"{report.seed_score:.3f} before, {report.best_score:.3f} after"
        typer.echo(f"No held-out figure. On the {report.scored_on} rows, which flatter it, {report.metric}: {scores}")
    typer.echo(f"Cost: {report.cost}. {report.seconds:.0f} seconds. Stop reason: {report.stop_reason}")


def demo(
    model: Model,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to save the classifier.")] = Path("tours.json"),
    report: Html = None,
) -> None:
    """Compile a bundled, model-written sample of tour listings. Needs no key and no file."""
    sample = Path(__file__).parent.parent / "tasks" / "tours.csv"
    search = Search(instructions="Pick the tour's category.", per_label=6)
    compile_(sample, Columns(), search, model, Caps(), out, report=report)


def estimate(
    file: File, columns: Columns, search: Search, model: Model, caps: Caps, method: Method = "codebook", seed: Seed = 0
) -> None:
    """Give a range for what `compile` would use, without calling a model."""
    optimizer, program, rows = _prepare(file, columns, search, model, method, seed, caps)
    typer.echo(f"{type(optimizer).__name__}: {optimizer.estimate(program, trainset=rows.train, testset=rows.test)}")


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
    import yaml

    from .. import studies
    from ..studies.peers import PEERS
    from ..tasks.atomic import replacing
    from ..tasks.writers import inert

    check_outputs([file], [out, report])
    if out.suffix != ".csv" or any("=" not in each for each in grid or []):
        raise DataError("--out must end in .csv, and each --grid must look like depth=2,5")
    values = {
        name.replace("-", "_"): yaml.safe_load(f"[{rest}]") for name, rest in (g.split("=", 1) for g in grid or [])
    }
    task, lm = columns.task(file, search.label), model.lm()
    common = {"prompt_model": search.prompt_lm(model) or lm, "num_threads": model.threads}
    with dspy.context(lm=lm):
        methods = {
            name: PEERS[name](**common) if name in PEERS else search.optimizer(name, strict=False, **common)
            for name in map(str.lower, method or METHODS)
        }
        table = studies.compare(
            search.program(task),
            task,
            methods,
            seeds=range(seeds),
            grid=values,
            per_label=search.per_label,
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
