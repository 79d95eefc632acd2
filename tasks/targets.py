"""What a row's answer is: one label or, where a row may have several, a sorted tuple of them that may be empty."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from .labels import tidy_label

Target: TypeAlias = str | tuple[str, ...]

NO_LABELS = "(none)"
"""How a cell says that a row has no label, where a blank one would mean that nobody has looked."""


def label_set(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(labels)))


def members(target: Target | None) -> tuple[str, ...]:
    """None stands for an answer that could not be read."""
    if target is None:
        return ()
    return (target,) if isinstance(target, str) else target


def is_right(gold: Target, predicted: Target | None) -> bool:
    return gold == predicted


def confused(gold: Target, predicted: Target | None) -> list[tuple[str, str]]:
    """Each label that was missed, with each that was given in its place."""
    right, given = members(gold), members(predicted)
    return [(missed, extra) for missed in right if missed not in given for extra in given if extra not in right]


def plain(target: Target | None) -> Any:
    """As users and JSON have it, where several labels are a list."""
    return list(target) if isinstance(target, tuple) else target


def from_plain(value: Any) -> Any:
    return label_set(map(tidy_label, value)) if isinstance(value, list | tuple | set | frozenset) else value


def shown(target: Target) -> str:
    """For a model."""
    return target if isinstance(target, str) else json.dumps(target, ensure_ascii=False)


def as_cell(target: Target | None) -> str | None:
    """For a table, in a form that is read back as the same labels."""
    if target is None or isinstance(target, str):
        return target
    if any(mark in label for label in target for mark in ",;|"):
        return shown(target)
    return "; ".join(target) or NO_LABELS


def strata(targets: Sequence[Target]) -> list[str]:
    """One name a row by which to spread rows over the labels: its rarest label, or "" if it has none."""
    counts = Counter(label for target in targets for label in members(target))
    return [min(members(target), key=counts.__getitem__, default="") for target in targets]
