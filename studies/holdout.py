"""From a task to the rows and the seed program of a fair trial."""

from dataclasses import dataclass
from typing import Any

import dspy

from ..errors import DataError
from ..modules.classifier import Classifier
from ..modules.router import Router
from ..tasks.splits import hold_out, label_shares, split_per_label
from ..tasks.task import Task


@dataclass(frozen=True)
class Trial:
    """`label_shares` come from all the rows that are not held out, by group if the task has groups."""

    train: list[dspy.Example]
    test: list[dspy.Example]
    label_shares: dict[str, Any]


def trial(task: Task, per_label: int, test_rows: int, seed: int) -> Trial:
    if "group" not in task.examples[0]:
        kept, test = hold_out(task.examples, test_rows, seed)
        return Trial(split_per_label(kept, per_label, seed, keep_one=False)[0], test, label_shares(kept))
    train, test, shares = [], [], {}
    for name, group in task.by_group().items():
        kept, held = hold_out(group.examples, -(-test_rows * len(group.examples) // len(task.examples)), seed)
        train += split_per_label(kept, per_label, seed, keep_one=False)[0]
        test += held
        shares[name] = label_shares(kept)
    return Trial(train, test, shares)


def seed_program(task: Task, instructions: str | None, **options: Any) -> Classifier | Router:
    """A classifier for the task, or a router with one for each group."""
    if instructions or "options" in task.examples[0]:
        options["instructions"] = instructions or "Choose the option that best answers the question."
    if "group" not in task.examples[0]:
        return Classifier(task.labels, **options)
    classifiers = {}
    for name, group in task.by_group().items():
        try:
            classifiers[name] = Classifier(group.labels, **options)
        except DataError as error:
            raise DataError(f"group {name!r}: {error}") from None
    return Router(classifiers)
