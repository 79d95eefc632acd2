"""Scoring a program on labelled rows."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import dspy

from ..errors import DataError, ModelError, check_count
from ..fitting.intervals import Gain, paired_gain
from ..lms.budget import Budget
from ..lms.cost import Cost
from ..lms.ledger import Ledger
from ..lms.progress import progress_bar
from ..lms.threads import DEFAULT_THREADS
from ..tasks.labels import short_list
from ..tasks.metrics import Scores, row_weights, shares_of
from ..tasks.sheets import CHOSEN_BY, is_fair
from ..tasks.splits import row_number
from ..tasks.targets import Target, label_set, members
from .frames import as_examples
from .gold import LabelReader
from .loop import answer_rows
from .predictions import failure_of
from .programs import BlindRunner, ledger_context, on_ledger

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Evaluation(Scores):
    """Scores over the rows that were answered.

    Attributes:
        rows, predictions: The answered rows and their predictions.
        failed: Why each other row got no answer, by row number. These count in no score.
        parents: The same scores for the labels' parents, if they have any.
    """

    rows: list[dspy.Example] = field(default_factory=list)
    predictions: list[dspy.Prediction] = field(default_factory=list)
    failed: dict[int, str] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)
    parents: Scores | None = None

    @property
    def review_share(self) -> float:
        """The share of rows that need review."""
        weights = row_weights(self.gold, self.label_shares)
        return float(weights @ [bool(each.get("needs_review")) for each in self.predictions] / weights.sum())

    @property
    def uncalibrated(self) -> int:
        """How many rows were answered without the classifier's calibration."""
        return sum(bool(each.get("uncalibrated")) for each in self.predictions)

    @property
    def by_group(self) -> "pd.DataFrame":
        """The scores within each value of the rows' `group`."""
        import pandas as pd

        groups = defaultdict(list)
        for index, row in enumerate(self.rows):
            groups[row.get("group")].append(index)
        table = {}
        for name, own in groups.items():
            scores = Scores([self.gold[i] for i in own], [self.predicted[i] for i in own], self.label_shares)
            table[name] = [len(own), scores.weighted_f1, scores.macro_f1, scores.accuracy, scores.invalid]
        columns = ["rows", "weighted_f1", "macro_f1", "accuracy", "invalid"]
        return pd.DataFrame.from_dict(table, orient="index", columns=columns).rename_axis("group").sort_index()


def evaluate(
    program: dspy.Module,
    rows: Sequence[dspy.Example],
    *,
    label_shares: Mapping[str, float] | None = None,
    label_field: str | None = None,
    budget: Budget | None = None,
    num_threads: int = DEFAULT_THREADS,
    progress: bool | None = None,
) -> Evaluation:
    """Run any DSPy program over labelled rows. Raises `Stopped` if the budget ends before the rows do."""
    rows = fair_rows(as_examples(program, rows, label_field))
    with Ledger(budget) as ledger:
        return evaluate_on(ledger, program, rows, label_shares, label_field, num_threads, progress)


def fair_rows(rows: Sequence[dspy.Example]) -> list[dspy.Example]:
    """The rows that a score may rest on."""
    fair = [row for row in rows if not isinstance(row, dspy.Example) or is_fair(row)]
    why = "were picked for a sheet, and so are no fair sample"
    if rows and not fair:
        raise DataError(f"the test rows {why}. Label a random sample, or remove {CHOSEN_BY!r} to score them anyway.")
    if len(fair) < len(rows):
        warnings.warn(f"{len(rows) - len(fair):,} rows are left out of the score: they {why}", stacklevel=3)
    return fair


def evaluate_on(
    ledger: Ledger,
    program: dspy.Module,
    rows: Sequence[dspy.Example],
    label_shares: Mapping[str, float] | None = None,
    label_field: str | None = None,
    num_threads: int = DEFAULT_THREADS,
    progress: bool | None = None,
) -> Evaluation:
    check_count("num_threads", num_threads)
    rows = as_examples(program, rows, label_field)
    labels = LabelReader(program, rows, label_field)
    row_weights(labels.gold, label_shares)
    runner = BlindRunner(on_ledger(program, ledger), ledger)
    predictions = []
    with ledger_context(ledger), progress_bar(ledger, len(rows), "rows", progress) as bar:
        for _, prediction in answer_rows(runner.predict, rows, ledger, num_threads):
            predictions.append(prediction)
            bar.update()
    failed = {row_number(rows[i], i): error for i, each in enumerate(predictions) if (error := failure_of(each))}
    answered = [i for i, each in enumerate(predictions) if not failure_of(each)]
    if not answered:
        raise ModelError(f"every row failed: {next(iter(failed.values()))}")
    if failed:
        warnings.warn(describe_failures(failed), stacklevel=3)
    evaluation = Evaluation(
        gold=[labels.gold[i] for i in answered],
        predicted=[labels.read(predictions[i]) for i in answered],
        label_shares=label_shares,
        rows=[rows[i] for i in answered],
        predictions=[predictions[i] for i in answered],
        failed=failed,
        cost=ledger.cost,
    )
    return replace(evaluation, parents=_of_parents(program, evaluation))


def _of_parents(program: dspy.Module, evaluation: Evaluation) -> Scores | None:
    books = [each.codebook for each in program.predictors() if hasattr(each, "codebook")]
    parent_of = {label: parent for book in books for label, parent in book.parent_of.items()}
    if not parent_of:
        return None
    shares = None
    if evaluation.label_shares is not None:
        shares = Counter[str]()
        for label, share in zip(parent_of, shares_of(list(parent_of), evaluation.label_shares).tolist(), strict=True):
            shares[parent_of[label]] += share

    def parents(target: Target) -> Target:
        above = label_set(parent_of.get(label, label) for label in members(target))
        return above[0] if isinstance(target, str) else above

    predicted = [None if target is None else parents(target) for target in evaluation.predicted]
    return Scores(list(map(parents, evaluation.gold)), predicted, shares)


def gain_between(before: Evaluation, after: Evaluation) -> Gain:
    """Over the rows that both evaluations answered."""
    old = dict(zip(map(id, before.rows), before.predicted, strict=True))
    shared = [index for index, row in enumerate(after.rows) if id(row) in old]
    return paired_gain(
        [after.gold[i] for i in shared],
        [old[id(after.rows[i])] for i in shared],
        [after.predicted[i] for i in shared],
        after.label_shares,
    )


def describe_failures(failed: Mapping[int, str], lead: str = "left out for getting no answer") -> str:
    return f"{lead}: {short_list((f'row {n} ({why})' for n, why in sorted(failed.items())), 5)}"
