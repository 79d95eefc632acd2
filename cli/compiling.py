"""The commands that compile: demo, compile and compare."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import DataError
from .compile_summary import save_result
from .distilling import Distilling, distilled, from_taxonomy
from .file_options import Columns
from .model_options import Caps, Model
from .options import check_outputs
from .search_options import METHODS, Search

File = Annotated[Path, typer.Argument(help="Labelled rows: CSV, TSV, JSON Lines, JSON, Parquet or xlsx.")]
Method = Annotated[str, typer.Option(help=", ".join(METHODS) + ".")]
Seed = Annotated[int, typer.Option(help="Fixes the split and every random choice.", min=0)]
RunDir = Annotated[Path | None, typer.Option(help="Where the run is kept, to go on later. Default: beside --out.")]
Html = Annotated[Path | None, typer.Option(help="Also write an HTML report here.")]


def prepare(
    files: list[Path],
    columns: Columns,
    search: Search,
    model: Model,
    method: str,
    seed: int,
    caps: Caps,
    test: Path | None = None,
) -> Any:
    """The teleprompter, the seed program, and the training and held-out rows."""
    from ..optimizers.calibration.optimizer import HeadOptimizer
    from ..studies.holdout import apart_from, trial

    task = search.task(files, columns)
    if test:
        held_out = search.task([test], columns).examples
        rows = replace(trial(apart_from(task, held_out), search.rows_a_label, 0, seed), test=held_out)
    else:
        rows = trial(task, search.rows_a_label, search.test_rows, seed)
    program = search.program(task)
    program.set_lm(model.lm())
    common = {"seed": seed, "budget": caps.budget(), "num_threads": model.threads}
    common["label_shares"] = search.label_shares() or rows.label_shares
    (optimizer,) = search.optimizers([method.lower()], model, prompt_model=search.prompt_lm(model), **common).values()
    if not isinstance(optimizer, HeadOptimizer):
        return optimizer, program, rows.train, rows.test
    optimizer.asked_per_label = search.per_label
    return optimizer, program, rows.kept, rows.test


def compile_(
    columns: Columns,
    search: Search,
    model: Model,
    caps: Caps,
    distilling: Distilling,
    files: Annotated[list[Path] | None, typer.Argument(help="Labelled rows. With --labels there may be none.")] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to save the classifier.")] = Path("classifier.json"),
    method: Method = "codebook",
    seed: Seed = 0,
    test: Annotated[Path | None, typer.Option(help="Labelled rows to score on, in place of holding some out.")] = None,
    run_dir: RunDir = None,
    report: Html = None,
) -> None:
    """Compile a classifier, and report its F1 on held-out rows before and after."""
    from ..lms.inheritance import Inheriting, format_1_runs
    from ..modules.streaming import unfinished

    inputs = list(filter(None, [*(files or []), search.labels, test, distilling.unlabelled]))
    check_outputs(inputs, [out, report])
    if out.suffix != ".json":
        raise DataError(f"--out must end in .json, got {out}")
    check_outputs([*inputs, out], [unfinished(path) for path in (out, report) if path])
    root = out.with_suffix(".run")
    if not files:
        if method != "codebook" or test or (report and not distilling.unlabelled):
            raise DataError("--method, --test and --report need a file of labelled rows")
        compiled = from_taxonomy(columns, search, model, caps, distilling, seed, run_dir or root)
        save_result(compiled, out, report, run_dir or root)
        return
    optimizer, program, train, held_out = prepare(files, columns, search, model, method, seed, caps, test)
    distill = distilling.optimizer(optimizer.get_params())
    unlabelled = distilling.unlabelled and columns.table(distilling.unlabelled)
    optimizer.run_dir = run_dir or Inheriting(root / optimizer.run_name(program, trainset=train), format_1_runs(root))
    typer.echo(f"{type(optimizer).__name__}: {len(train):,} training rows, {len(held_out)} held out", err=True)
    compiled = optimizer.compile(program, trainset=train, testset=held_out)
    if distill and compiled.report.is_finished:
        compiled = distilled(distill, optimizer, compiled, lambda: columns.rows(unlabelled, program), train, held_out)
    save_result(compiled, out, report, optimizer.run_dir)


def demo(
    model: Model,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to save the classifier.")] = Path("tours.json"),
    report: Html = None,
) -> None:
    """Compile a bundled, model-written sample of tour listings. Needs no key and no file."""
    sample = Path(__file__).parent.parent / "tasks" / "tours.csv"
    search = Search(instructions="Pick the tour's category.")
    compile_(Columns(), search, model, Caps(), Distilling(), [sample], out, report=report)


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
