"""The commands that compile: demo, compile and compare."""

import json
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import DataError
from .compile_summary import save_result
from .continuing import Continuing
from .distilling import Distilling, distilled, from_taxonomy
from .file_options import Columns
from .model_options import Caps, Model
from .options import check_outputs
from .running import labelled_task
from .search_options import METHODS, Search

File = Annotated[Path, typer.Argument(help="Labelled rows: CSV, TSV, JSON Lines, JSON, Parquet or xlsx.")]
Method = Annotated[str, typer.Option(help=", ".join(METHODS) + ".")]
Seed = Annotated[int, typer.Option(help="Fixes the split and every random choice.", min=0)]
RunDir = Annotated[Path | None, typer.Option(help="Where the run is kept, to go on later. Default: beside --out.")]
Html = Annotated[Path | None, typer.Option(help="Also write an HTML report here.")]
_DEMO_PRICE = 0.15, 0.60
"""Dollars for a million tokens, in and out."""


def prepare(
    files: list[Path],
    columns: Columns,
    search: Search,
    model: Model,
    method: str,
    seed: int,
    caps: Caps,
    test: Path | None = None,
    earlier: Any = None,
) -> tuple[Any, Any, dict[str, Any]]:
    """The teleprompter, the program to start from, and the rows as `compile` takes them."""
    from ..optimizers.calibration.optimizer import HeadOptimizer
    from ..studies.holdout import trial, usual_trial

    def read(paths: list[Path]) -> Any:
        return labelled_task(earlier, paths, columns, search.label) if earlier else search.task(paths, columns)

    task = read(files)
    program = earlier or search.program(task)
    program.set_lm(model.lm())
    if test or search.test_rows is not None:
        rows = trial(task, search.rows_a_label, search.test_rows or 0, seed, read([test]).examples if test else ())
    else:
        rows = usual_trial(task, search.rows_a_label, seed, program)
    for warning in rows.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    common = {"seed": seed, "budget": caps.budget(), "num_threads": model.threads}
    common["label_shares"] = search.label_shares() or rows.label_shares
    (optimizer,) = search.optimizers([method.lower()], model, prompt_model=search.prompt_lm(model), **common).values()
    learns_from_all = isinstance(optimizer, HeadOptimizer)
    if learns_from_all:
        optimizer.asked_per_label = search.per_label
    train = rows.kept if learns_from_all or (rows.folds and not search.per_label) else rows.train
    return optimizer, program, {"trainset": train, "testset": rows.test, "folds": rows.folds}


def compile_(
    columns: Columns,
    search: Search,
    model: Model,
    caps: Caps,
    distilling: Distilling,
    continuing: Continuing,
    files: Annotated[list[Path] | None, typer.Argument(help="Labelled rows. With --labels there may be none.")] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to save the classifier.")] = Path("classifier.json"),
    method: Method = "codebook",
    seed: Seed = 0,
    test: Annotated[Path | None, typer.Option(help="Labelled rows to score on, in place of holding some out.")] = None,
    run_dir: RunDir = None,
    report: Html = None,
) -> None:
    """Compile a classifier, and report its F1 before and after: on held-out rows, or cross-validated."""
    from ..lms.inheritance import Inheriting, format_1_runs
    from ..modules.streaming import unfinished

    inputs = list(filter(None, [*(files or []), search.labels, test, distilling.unlabelled]))
    check_outputs(inputs, [out, report])
    check_outputs(list(filter(None, [continuing.start])), [report])
    if out.suffix != ".json":
        raise DataError(f"--out must end in .json, got {out}")
    check_outputs([*inputs, out], [unfinished(path) for path in (out, report) if path])
    root = out.with_suffix(".run")
    earlier = continuing.program(columns, search, model)
    if earlier:
        columns = columns.feeding(earlier)
    if not files:
        if method != "codebook" or test or (report and not distilling.unlabelled):
            raise DataError("--method, --test and --report need a file of labelled rows")
        compiled = from_taxonomy(columns, search, model, caps, distilling, seed, run_dir or root, earlier)
        save_result(compiled, out, report, run_dir or root)
        return
    optimizer, program, rows = prepare(files, columns, search, model, method, seed, caps, test, earlier)
    train, held_out = rows["trainset"], rows["testset"]
    distill = distilling.optimizer(optimizer.get_params())
    unlabelled = distilling.unlabelled and columns.table(distilling.unlabelled)
    optimizer.run_dir = run_dir or Inheriting(root / optimizer.run_name(program, trainset=train), format_1_runs(root))
    scored_on = f"cross-validated in {rows['folds']} folds" if rows["folds"] else f"{len(held_out)} held out"
    typer.echo(f"{type(optimizer).__name__}: {len(train):,} training rows, {scored_on}", err=True)
    compiled = optimizer.compile(program, **rows)
    if distill and compiled.report.is_finished:
        compiled = distilled(distill, optimizer, compiled, lambda: columns.rows(unlabelled, program), train, held_out)
    if continuing.start and out.exists() and out.samefile(continuing.start):
        typer.echo(
            f"The classifier as it was is in {shutil.copy(out, Path(optimizer.run_dir, 'previous.json'))}", err=True
        )
    save_result(compiled, out, report, optimizer.run_dir)


def demo(
    model: Model,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to save the classifier.")] = Path("tours.json"),
    report: Html = None,
) -> None:
    """Compile a bundled, model-written sample of tour listings. Needs no key and no file."""
    sample = Path(__file__).parent.parent / "tasks" / "tours.csv"
    search = Search(instructions="Pick the tour's category.", test_rows=42)
    compile_(Columns(), search, model, Caps(), Distilling(), Continuing(), [sample], out, report=report)
    _print_a_million(out, sample)


def _print_a_million(saved: Path, sample: Path) -> None:
    from ..modules.loading import load
    from ..modules.token_use import question_bytes
    from ..tasks.task import Task

    classifier = load(saved)
    sizes = [question_bytes(classifier.current_prompt(), row) for row in Task.from_file(sample).examples]
    usage = classifier.token_use.usage(sum(sizes) // len(sizes))
    usd = usage.input_tokens * _DEMO_PRICE[0] + usage.output_tokens * _DEMO_PRICE[1]
    tokens = usage.input_tokens + usage.output_tokens
    typer.echo(f"A million rows: {tokens:,} million tokens, or ${usd:.0f} at gpt-4o-mini's list price")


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
    from ..studies.holdout import TEST_ROWS
    from ..studies.peers import PEERS
    from ..tasks.atomic import replacing
    from ..tasks.writers import inert

    check_outputs([file], [out, report])
    if out.suffix != ".csv" or any("=" not in each for each in grid or []):
        raise DataError("--out must end in .csv, and each --grid must look like depth=2,5")
    values = {name.replace("-", "_"): _grid_values(rest) for name, rest in (g.split("=", 1) for g in grid or [])}
    task, lm = search.task([file], columns), model.lm()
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
            test_rows=TEST_ROWS if search.test_rows is None else search.test_rows,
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
