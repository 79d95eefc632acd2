"""From a task to the rows and the seed program of a fair trial."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dspy

from ..errors import DataError
from ..modules.classifier import Classifier
from ..modules.memory import known_key
from ..modules.router import Router
from ..tasks.holding_out import Copies, hold_out
from ..tasks.sheets import is_fair
from ..tasks.splits import input_key, label_shares, split_per_label, strata_of
from ..tasks.task import Task

TEST_ROWS = 200
_FEW_ROWS, _FOLDS = 120, 4
"""Below the first, half the rows would be too few both to learn from and to tell anything."""


@dataclass(frozen=True)
class Trial:
    """
    Attributes:
        kept: All the rows that are neither held out nor near copies of one that is.
        train: A few of those for each label.
        label_shares: Of the kept rows, by group if the task has groups. None where rows were plainly picked label by
            label, and so say nothing of traffic.
        folds: If not 0, no row is held out, and the compile is to be cross-validated.
    """

    kept: list[dspy.Example]
    train: list[dspy.Example]
    test: list[dspy.Example]
    label_shares: dict[str, Any] | None
    folds: int = 0
    warnings: list[str] = field(default_factory=list)


def trial(task: Task, per_label: int, test_rows: int, seed: int, test: Sequence[dspy.Example] = ()) -> Trial:
    """With `test`, those rows are the ones held out."""
    if "group" not in task.examples[0]:
        return _of_one_taxonomy(task.examples, per_label, test_rows, seed, test)
    groups = {
        name: _of_one_taxonomy(
            each.examples,
            per_label,
            0 if test else math.ceil(test_rows * len(each.examples) / len(task.examples)),
            seed,
            [row for row in test if row.group == name],
        )
        for name, each in task.by_group().items()
    }
    shares = {name: each.label_shares for name, each in groups.items() if each.label_shares}
    return Trial(
        kept=[row for each in groups.values() for row in each.kept],
        train=[row for each in groups.values() for row in each.train],
        test=list(test) or [row for each in groups.values() for row in each.test],
        label_shares=shares or None,
        warnings=[warning for each in groups.values() for warning in each.warnings],
    )


def usual_trial(task: Task, per_label: int, seed: int, program: dspy.Module) -> Trial:
    """The rows that the program's last compile held out, if they are here. Else a sample, or folds of a small file."""
    fair = {input_key(row): row for row in task.examples if is_fair(row)}
    last = program.memory.trial if isinstance(program, Classifier) and program.memory else None
    if last and not last.folds:
        again = [row for row in fair.values() if known_key(program.codebook, row) in last.answers]
        if 2 * len(again) >= len(last.answers):
            return trial(task, per_label, 0, seed, again)
    if len(fair) >= _FEW_ROWS or "group" in task.examples[0]:
        return trial(task, per_label, TEST_ROWS, seed)
    whole = trial(task, per_label, 0, seed)
    return replace(whole, folds=_FOLDS if len(fair) >= 2 * _FOLDS else 0)


def _of_one_taxonomy(
    rows: list[dspy.Example], per_label: int, test_rows: int, seed: int, test: Sequence[dspy.Example]
) -> Trial:
    both = [*rows, *test]
    copies = Copies(both, strata_of(both))
    held = range(len(rows), len(both)) if test else hold_out(rows, copies, test_rows, seed)
    if not (kept := [both[index] for index in copies.apart_from(held)]):
        raise DataError("every labelled row is also a test row")
    fair = list(filter(is_fair, rows))
    shares = None
    if fair and isinstance(fair[0].label, str) and not _was_picked_by_label(fair):
        shares = dict.fromkeys((row.label for row in kept), 0.5 / len(fair)) | label_shares(list(filter(is_fair, kept)))
    train = split_per_label(kept, per_label, seed, keep_one=False)[0]
    return Trial(kept, train, [both[index] for index in held], shares, warnings=copies.warnings)


def _was_picked_by_label(rows: list[dspy.Example]) -> bool:
    """Whether most labels have about as many rows as the commonest, which real traffic hardly ever gives."""
    counts = sorted(Counter(row.label for row in rows).values(), reverse=True)
    return counts[len(counts) // 2] >= counts[0] - math.sqrt(counts[0]) / 2


def seed_program(task: Task, **options: Any) -> Classifier | Router:
    """A classifier for the task, or a router with one for each group."""
    options |= {"inputs": task.inputs, "multi_label": task.multi_label}
    if "options" in task.examples[0]:
        options.setdefault("instructions", "Choose the option that best answers the question.")
    if "group" not in task.examples[0]:
        return Classifier(task.labels, **options)
    classifiers = {}
    for name, group in task.by_group().items():
        try:
            classifiers[name] = Classifier(group.labels, **options)
        except DataError as error:
            raise DataError(f"group {name!r}: {error}") from None
    return Router(classifiers)
