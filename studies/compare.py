"""Which teleprompter, for how much, on your own data."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dspy

from ..errors import DataError
from ..fitting.intervals import Gain, paired_gain
from ..lms.budget import Budget, with_defaults
from ..lms.cost import Tally
from ..lms.inheritance import Inheriting, format_1_runs
from ..lms.threads import DEFAULT_THREADS
from ..modules.classifier import Classifier
from ..tasks.metrics import Scores
from ..tasks.targets import from_plain
from ..tasks.task import Task
from .cells import CLASSIFIER_SETTINGS, Cell, stored_result
from .holdout import trial

if TYPE_CHECKING:
    import pandas as pd

SEED_PROMPT, CHAIN_OF_THOUGHT = "seed prompt", "chain of thought"


def compare(
    program: dspy.Module,
    task: Task,
    teleprompters: Mapping[str, Any] | Iterable[Any],
    *,
    seeds: Sequence[int] = (0,),
    grid: Mapping[str, Sequence[Any]] | None = None,
    per_label: int = 4,
    test_rows: int = 200,
    chain_of_thought: bool = True,
    budget: Budget | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    num_threads: int = DEFAULT_THREADS,
) -> "pd.DataFrame":
    """Compile `program` with each teleprompter, and score every result on the same held-out rows.

    Returns one row for each method, setting and seed; docs/comparing.md lists the columns.

    Args:
        teleprompters: Ours or DSPy's, ready to compile; by name, or as a list.
        seeds: Each gives one split, which all methods share, and is the seed of the methods that have one.
        grid: Values to try for a teleprompter's argument, such as "depth", or a classifier's, such as
            "label_style". A teleprompter without the argument is not repeated for it.
        chain_of_thought: Whether to add the chain-of-thought baseline, if the program is a `Classifier`.
        budget: For the whole comparison. Each run gets an equal share of what is left.
        run_dir: Finished runs are kept here and not repeated. An unfinished one goes on.
    """
    named = _by_name(teleprompters)
    grid = dict(grid or {})
    if unknown := [k for k in grid if k not in CLASSIFIER_SETTINGS and not any(k in vars(t) for t in named.values())]:
        raise DataError(f"the grid names settings that nothing here has: {', '.join(unknown)}")
    cells = []
    for seed in seeds:
        rows = trial(task, per_label, test_rows, seed)
        if not rows.test:
            raise DataError("there are too few rows to hold any out")
        cells.append(Cell(SEED_PROMPT, None, {}, seed, program, rows))
        if chain_of_thought and isinstance(program, Classifier):
            cells.append(Cell(CHAIN_OF_THOUGHT, None, {"chain_of_thought": True}, seed, program, rows))
        for name, each in named.items():
            own = {key: values for key, values in grid.items() if key in CLASSIFIER_SETTINGS or key in vars(each)}
            for values in itertools.product(*own.values()):
                cells.append(Cell(name, each, dict(zip(own, values, strict=True)), seed, program, rows))
    results, left = [], with_defaults(budget)
    root = None if run_dir is None else Inheriting(Path(run_dir), format_1_runs(Path(run_dir)))
    folders = [root and root / cell.name for cell in cells]
    earlier = [Tally(*stored_result(folder).get("spent", ())) for folder in folders]
    for index, (cell, folder) in enumerate(zip(cells, folders, strict=True)):
        # Baselines cost little, so they may use what they need. What later runs spent in an earlier sitting is gone.
        share = left.share(sum(bool(each.teleprompter) for each in cells[index:])) if cell.teleprompter else left
        results.append(cell.run(share.within(left.less(Tally.sum(earlier[index + 1 :]))), folder, num_threads))
        left = left.less(Tally(*results[-1]["spent"]), results[-1]["seconds"])
    return _table(cells, results, list(grid))


def _by_name(teleprompters: Mapping[str, Any] | Iterable[Any]) -> dict[str, Any]:
    if isinstance(teleprompters, Mapping):
        return dict(teleprompters)
    listed = list(teleprompters)
    named = {type(each).__name__: each for each in listed}
    if len(named) < len(listed):
        raise DataError("two teleprompters are of one class; pass a mapping that gives each a name")
    return named


def _gain(before: dict[str, Any], after: dict[str, Any]) -> Gain:
    old, new = dict(before.get("answers", [])), dict(after.get("answers", []))
    if not (rows := sorted(old.keys() & new.keys())):
        return Gain(math.nan, math.nan, math.nan)
    gold, was, now = ([from_plain(each[row]) for row in rows] for each in (after["gold"], old, new))
    return paired_gain(gold, was, now)


def _table(cells: list[Cell], results: list[dict[str, Any]], settings: list[str]) -> "pd.DataFrame":
    import pandas as pd

    rows = []
    for cell, result in zip(cells, results, strict=True):
        if cell.method == SEED_PROMPT:
            baseline = result
        compiling, production = Tally(*result["compile"]), Tally(*result.get("production", ()))
        row = {"method": cell.method, **{name: cell.settings.get(name) for name in settings}, "seed": cell.seed}
        if answers := dict(result.get("answers", [])):
            gold = [from_plain(result["gold"][place]) for place in answers]
            scores, gain = Scores(gold, list(map(from_plain, answers.values()))), _gain(baseline, result)
            row |= {"weighted_f1": scores.weighted_f1, "gain": gain.gain, "gain_low": gain.low, "gain_high": gain.high}
            row |= {"verdict": "baseline" if result is baseline else gain.verdict, "invalid": scores.invalid}
            row |= {"tokens_a_row": production.tokens / len(answers)}
            row |= {"usd_per_1000_rows": production.usd and 1000 * production.usd / len(answers)}
        row |= {"failed": len(result["gold"]) - len(answers), "compile_tokens": compiling.tokens}
        row |= {"compile_usd": compiling.usd, "spent_usd": Tally(*result["spent"]).usd}
        rows.append(row | {name: result.get(name) for name in ("training_score", "prompts_scored", "stop_reason")})
    for cell, result, row in zip(cells, results, rows, strict=True):
        rivals = [(r, line) for c, r, line in zip(cells, results, rows, strict=True) if c.seed == cell.seed]
        row["pays_off_after_rows"], row["pays_off_against"] = _break_even(result, row, rivals)
    numbers = [
        *("weighted_f1", "gain", "gain_low", "gain_high", "invalid", "failed", "compile_tokens", "compile_usd"),
        *("tokens_a_row", "usd_per_1000_rows", "pays_off_after_rows", "spent_usd", "training_score", "prompts_scored"),
    ]
    columns = ["method", *settings, "seed", "verdict", *numbers, "pays_off_against", "stop_reason"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(numbers, float))


def _break_even(
    result: dict[str, Any], row: dict[str, Any], rivals: list[tuple[dict[str, Any], dict[str, Any]]]
) -> tuple[float | None, str | None]:
    """The rows after which this run has cost less in all than each rival that was cheaper to compile, is dearer to
    run, and is within noise of its F1. A rival that is worse in F1 is no alternative; a better one is not beaten.
    It never pays off if a rival that is as good costs less both ways."""
    volumes = []
    for rival, other in rivals:
        costs = [each.get(name) for each in (row, other) for name in ("compile_usd", "usd_per_1000_rows")]
        if None not in costs:
            dearer, saving = (
                row["compile_usd"] - other["compile_usd"],
                other["usd_per_1000_rows"] - row["usd_per_1000_rows"],
            )
            if dearer > 0 and saving <= 0 and _gain(rival, result).verdict != "better":
                return None, None
            if dearer > 0 and saving > 0 and _gain(rival, result).verdict == "within noise":
                volumes.append((math.ceil(1000 * dearer / saving), other["method"]))
    return max(volumes, default=(None, None))
