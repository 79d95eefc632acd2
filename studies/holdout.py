"""From a task to the rows and the seed program of a fair trial."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import dspy

from ..errors import DataError
from ..modules.classifier import Classifier
from ..modules.router import Router
from ..tasks.holding_out import Copies, hold_out
from ..tasks.sheets import is_fair
from ..tasks.splits import input_key, label_shares, split_per_label
from ..tasks.task import Task


@dataclass(frozen=True)
class Trial:
    """
    Attributes:
        kept: All the rows that are not held out.
        train: A few of those for each label.
        label_shares: Of the kept rows, by group if the task has groups. None where rows were plainly picked label by
            label, and so say nothing of traffic.
    """

    kept: list[dspy.Example]
    train: list[dspy.Example]
    test: list[dspy.Example]
    label_shares: dict[str, Any] | None


def trial(task: Task, per_label: int, test_rows: int, seed: int) -> Trial:
    if "group" not in task.examples[0]:
        return _of_one_taxonomy(task.examples, per_label, test_rows, seed)
    groups = {
        name: _of_one_taxonomy(
            each.examples, per_label, math.ceil(test_rows * len(each.examples) / len(task.examples)), seed
        )
        for name, each in task.by_group().items()
    }
    shares = {name: each.label_shares for name, each in groups.items() if each.label_shares}
    return Trial(
        kept=[row for each in groups.values() for row in each.kept],
        train=[row for each in groups.values() for row in each.train],
        test=[row for each in groups.values() for row in each.test],
        label_shares=shares or None,
    )


def apart_from(task: Task, held_out: list[dspy.Example]) -> Task:
    """The task without the rows whose text is held out."""
    keys = set(map(input_key, held_out))
    if not (rows := [row for row in task.examples if input_key(row) not in keys]):
        raise DataError("every labelled row is also a test row")
    return Task(task.labels, rows)


def _of_one_taxonomy(rows: list[dspy.Example], per_label: int, test_rows: int, seed: int) -> Trial:
    copies = Copies(rows)
    held = hold_out(rows, copies, test_rows, seed)
    kept, test = [rows[index] for index in copies.apart_from(held)], [rows[index] for index in held]
    train = split_per_label(kept, per_label, seed, keep_one=False)[0]
    fair = list(filter(is_fair, rows))
    tells_of_traffic = fair and isinstance(fair[0].label, str) and not _was_picked_by_label(fair)
    return Trial(kept, train, test, label_shares(list(filter(is_fair, kept))) if tells_of_traffic else None)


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
