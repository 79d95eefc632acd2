"""Dividing and ordering labelled rows."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import dspy

from ..errors import check_count
from .labels import fold
from .targets import Target, from_plain, members, strata


def input_names(example: dspy.Example) -> list[str]:
    """The fields that are its inputs; none if it was never told."""
    try:
        return list(example.inputs().keys())
    except ValueError:
        return []


def input_key(example: dspy.Example) -> str:
    """Equal for rows whose inputs differ only in case, spacing or Unicode form."""
    return "\x1f".join(fold(str(example[name])) for name in sorted(input_names(example)))


def target_of(example: dspy.Example) -> Target:
    return from_plain(example.label)


def labels_of(example: dspy.Example) -> tuple[str, ...]:
    return members(target_of(example))


def strata_of(examples: Sequence[dspy.Example]) -> list[str]:
    return strata(list(map(target_of, examples)))


def row_number(example: dspy.Example, index: int) -> int:
    """The row's number in its source file or, for a row made in code, its place in its list from 1."""
    return int(getattr(example, "_row", index + 1))


def numbered(examples: Sequence[dspy.Example]) -> list[dspy.Example]:
    """Copies that remember their row numbers when they are reordered."""
    copies = [example.copy() for example in examples]
    for index, (example, copy) in enumerate(zip(examples, copies, strict=True)):
        copy._row = row_number(example, index)
    return copies


def label_shares(examples: Sequence[dspy.Example]) -> dict[str, float]:
    counts = Counter(label for example in examples for label in labels_of(example))
    return {label: count / len(examples) for label, count in sorted(counts.items())}


def split_per_label(
    examples: Sequence[dspy.Example], per_label: int, seed: int, *, keep_one: bool = True
) -> tuple[list[dspy.Example], list[dspy.Example]]:
    """Training rows and the rest. With `keep_one`, a label's last text is left over unless it is its only one."""
    check_count("per_label", per_label)
    rows = list(zip(map(input_key, examples), strata_of(examples), examples, strict=True))
    random.Random(seed).shuffle(rows)
    given, texts_left = defaultdict[str, set[str]](set), Counter[str]()
    for key, label, _ in rows:
        texts_left[label] += label not in given[key]
        given[key].add(label)
    train: dict[str, dspy.Example] = {}
    taken = Counter[str]()
    # A text under two labels would teach noise, so it is taken last.
    for key, label, example in sorted(rows, key=lambda row: len(given[row[0]])):
        if key not in train and taken[label] < per_label and (texts_left[label] > keep_one or not taken[label]):
            train[key] = example
            taken[label] += 1
            texts_left.subtract(given[key])
    return list(train.values()), [example for key, _, example in rows if key not in train]


def stratified_order(labels: Sequence[str], rng: random.Random) -> list[int]:
    """Row indices in a random order of which every stretch holds the labels in about their overall shares."""
    groups = defaultdict(list)
    for index, label in enumerate(labels):
        groups[label].append(index)
    places = {}
    for own in groups.values():
        rng.shuffle(own)
        for rank, index in enumerate(own):
            places[index] = (rank + rng.random()) / len(own)
    return sorted(places, key=places.__getitem__)


def spread_over_labels(labels: Sequence[str], most: int, rng: random.Random, at_least: int = 0) -> list[int]:
    """The indices, in order, of `most` random rows that are as evenly spread over the labels as they can be.

    A label keeps `at_least` of its rows, even if that makes more.
    """
    seen, turns = Counter[str](), {}
    for index in rng.sample(range(len(labels)), len(labels)):
        turns[index] = seen[labels[index]]
        seen[labels[index]] += 1
    ranked = sorted(turns, key=turns.__getitem__)
    return sorted(index for place, index in enumerate(ranked) if place < most or turns[index] < at_least)
