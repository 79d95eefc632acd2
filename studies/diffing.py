"""Two classifiers on the same rows: whether the new one is better, and where they differ."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import dspy

from ..errors import DataError, ModelError, RowError, check_count
from ..fitting.intervals import Gain, paired_gain
from ..lms.budget import Budget
from ..lms.cost import Cost, Tally
from ..lms.ledger import Ledger
from ..lms.meter import metered
from ..lms.progress import progress_bar
from ..lms.threads import DEFAULT_THREADS
from ..modules.bulk import RowLike, inputs_of
from ..modules.classifier import Classifier
from ..modules.columns import runner_up
from ..modules.evaluation import describe_failures, fair_rows
from ..modules.frames import as_examples, is_pandas
from ..modules.gold import LabelReader
from ..modules.loop import answer_rows
from ..modules.memory import known_key
from ..modules.predictions import answer_of, failure_of
from ..modules.programs import BlindRunner, on_ledger
from ..modules.router import Router
from ..optimizers.search.production import bill_of
from ..optimizers.search.report import RowBill
from ..tasks.labels import fold
from ..tasks.metrics import Scores
from ..tasks.sheets import CHOSEN_BY, DIFF, RIGHT_LABEL, RUNNER_UP
from ..tasks.targets import Target, as_cell, label_set, members, plain
from .sheet import as_sheet

if TYPE_CHECKING:
    import pandas as pd

ADDED = {"old_label": str, "new_label": str}
UNDECIDED = "undecided"


@dataclass(frozen=True, repr=False)
class Diff:
    """What `diff` returns.

    Attributes:
        rows: How many rows both classifiers answered.
        gain: The change in weighted F1, with its paired 95% interval; None without labels. On the filled-in sheet of
            an earlier diff it is the change in the share of those rows that are right.
        old, new: Each one's scores, if the rows are labelled and a fair sample.
        changed: The rows on which they differ, as a sheet.
        old_bill, new_bill: What each costs in production.
        cost: What the diff itself cost.
    """

    rows: int
    gain: Gain | None
    old: Scores | None
    new: Scores | None
    changed: "pd.DataFrame"
    old_bill: RowBill
    new_bill: RowBill
    cost: Cost
    changed_cells: dict[int, dict[str, Any]] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        """One of "better", "worse" and "within noise"; without labels, "same" or "undecided" instead."""
        if self.gain:
            return self.gain.verdict
        return UNDECIDED if len(self.changed) else "same"

    @property
    def per_label(self) -> "pd.DataFrame":
        """Each label's rows and its F1 under each, the one that lost most first."""
        import pandas as pd

        if not (self.old and self.new):
            raise DataError("each label's change needs a fair sample of labelled rows")
        after = self.new.per_label
        table = pd.DataFrame({"rows": after.rows, "old": self.old.per_label.f1, "new": after.f1}).dropna(subset="rows")
        table = table[table.rows > 0].astype({"rows": int})
        return table.assign(change=table.new - table.old).sort_values("change", kind="stable")

    def __repr__(self) -> str:
        lines = [f"They differ on {len(self.changed):,} of {self.rows:,} rows."]
        if self.old and self.new:
            lines.append(
                f"Weighted F1: {self.old.weighted_f1:.3f} old, {self.new.weighted_f1:.3f} new. Change: {self.gain}"
            )
        elif self.gain:
            lines.append(
                f"Change in the share of these rows that are right, which were picked for differing: {self.gain}"
            )
        elif len(self.changed):
            lines.append("Undecided. Label the rows that differ, and diff again on those.")
        return "\n".join([*lines, f"In production: {self.old_bill} old; {self.new_bill} new"])


def diff(
    old: Classifier | Router,
    new: Classifier | Router,
    rows: Iterable[RowLike],
    *,
    budget: Budget | None = None,
    num_threads: int = DEFAULT_THREADS,
    progress: bool | None = None,
) -> Diff:
    """Answer the same rows, labelled or not, with both. Each runs on its own LM, or else the configured one.

    Labels that `new` has renamed or merged are compared under their new names. Labelled rows that either was compiled
    on are left out.
    """
    check_count("num_threads", num_threads)
    rows = rows if is_pandas(rows) else list(rows)
    examples, gold, is_sample = _examples(old, new, rows)
    with Ledger(budget) as ledger, progress_bar(ledger, 2 * len(examples), "rows", progress) as bar:
        (before, old_bill), (after, new_bill) = (
            _answers(each, examples, ledger, num_threads, bar) for each in (old, new)
        )
    failures = {place + 1: why for place in examples if (why := failure_of(before[place]) or failure_of(after[place]))}
    if len(failures) == len(examples):
        raise ModelError(f"every row failed: {next(iter(failures.values()))}")
    if failures:
        warnings.warn(describe_failures(failures), stacklevel=2)
    places = [place for place in examples if place + 1 not in failures]
    was = {place: _renamed(answer_of(before[place]), new.route(examples[place].get("group"))) for place in places}
    now = {place: answer_of(after[place]) for place in places}
    # Where both are sure and differ, one of them has something badly wrong.
    differing = sorted(
        (place for place in places if was[place] != now[place]),
        key=lambda place: -min(before[place].confidence or 0, after[place].confidence or 0),
    )
    cells = {
        place: {
            "old_label": as_cell(was[place]),
            "new_label": as_cell(now[place]),
            RUNNER_UP: runner_up(after[place].probabilities, now[place]),
        }
        for place in differing
    }
    gain = None
    scores: list[Scores | None] = [None, None]
    if gold:
        right, answers = [gold[place] for place in places], [list(was.values()), list(now.values())]
        gain = paired_gain(right, answers[0], answers[1], metric="weighted_f1" if is_sample else "accuracy")
        scores = [Scores(right, each) if is_sample else None for each in answers]
    shown = {
        place: {**examples[place].inputs(), **({"label": plain(gold[place])} if gold else {})} for place in differing
    }
    source = rows if is_pandas(rows) and RIGHT_LABEL not in getattr(rows, "columns", ()) else ()
    changed = as_sheet(source, shown, cells, list(ADDED), DIFF)
    return Diff(len(places), gain, scores[0], scores[1], changed, old_bill, new_bill, ledger.cost, cells)


def _examples(old: Any, new: Any, rows: Any) -> tuple[dict[int, dspy.Example], dict[int, Target], bool]:
    """The rows to answer and their labels, by place; and whether they are a fair sample."""
    if not len(rows):
        raise DataError("there are no rows")
    names = getattr(rows, "columns", ()) if is_pandas(rows) else rows[0] if isinstance(rows[0], dspy.Example) else ()
    if not {"label", "labels", RIGHT_LABEL} & {fold(str(name)) for name in names}:
        inputs = enumerate(inputs_of(new, rows))
        return {place: dspy.Example(dict(each)).with_inputs(*each) for place, each in inputs}, {}, True
    labelled = as_examples(new, rows)
    gold = LabelReader(new, labelled).gold
    is_sample = any(row.get(CHOSEN_BY) != DIFF for row in labelled)
    allowed = set(map(id, fair_rows(labelled) if is_sample else labelled))
    unseen = {place: row for place, row in enumerate(labelled) if id(row) in allowed and not _was_learnt(row, old, new)}
    if not unseen:
        raise DataError(
            "one of the classifiers was compiled on every one of these rows; give rows that neither has seen"
        )
    if len(unseen) < len(allowed):
        warnings.warn(
            f"{len(allowed) - len(unseen):,} rows are left out: a classifier was compiled on them", stacklevel=3
        )
    return unseen, {place: gold[place] for place in unseen}, is_sample


def _was_learnt(row: dspy.Example, *programs: Classifier | Router) -> bool:
    try:
        classifiers = [program.route(row.get("group")) for program in programs]
        return any(each.memory and known_key(each.codebook, row) in each.memory.labelled for each in classifiers)
    except RowError:
        return False


def _answers(
    program: dspy.Module, rows: Mapping[int, dspy.Example], ledger: Ledger, threads: int, bar: Any
) -> tuple[dict[int, dspy.Prediction], RowBill]:
    runner, bills, answers = BlindRunner(on_ledger(program, ledger), ledger), dict[int, Sequence[Tally]](), {}

    def ask(place: int) -> dspy.Prediction:
        with metered() as bills[place]:
            return runner.predict(rows[place])

    for place, prediction in answer_rows(ask, rows, ledger, threads):
        answers[place] = prediction
        bar.update()
    return answers, bill_of([Tally.sum(bills[place]) for place in rows])


def _renamed(answer: Target | None, new: Classifier) -> Target | None:
    names = [new.codebook.spellings.get(fold(label), label) for label in members(answer)]
    return answer if not names else names[0] if isinstance(answer, str) else label_set(names)
