"""Dividing and ordering labelled rows."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import dspy

from ..errors import check_count
from .labels import fold


def input_names(example: dspy.Example) -> list[str]:
    """The fields that are its inputs; none if it was never told."""
    try:
        return list(example.inputs().keys())
    except ValueError:
        return []


def input_key(example: dspy.Example) -> str:
    """Equal for rows whose inputs differ only in case, spacing or Unicode form."""
    return "\x1f".join(fold(str(example[name])) for name in sorted(input_names(example)))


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
    counts = Counter(example.label for example in examples)
    return {label: count / len(examples) for label, count in sorted(counts.items())}


def split_per_label(
    examples: Sequence[dspy.Example], per_label: int, seed: int, *, keep_one: bool = True
) -> tuple[list[dspy.Example], list[dspy.Example]]:
    """Training rows and the rest. With `keep_one`, a label's last text is left over unless it is its only one."""
    check_count("per_label", per_label)
    rows = [(input_key(example), example) for example in examples]
    random.Random(seed).shuffle(rows)
    labels_of, texts_left = defaultdict[str, set[str]](set), Counter[str]()
    for key, example in rows:
        texts_left[example.label] += example.label not in labels_of[key]
        labels_of[key].add(example.label)
    train: dict[str, dspy.Example] = {}
    taken = Counter[str]()
    # A text under two labels would teach noise, so it is taken last.
    for key, example in sorted(rows, key=lambda row: len(labels_of[row[0]])):
        label = example.label
        if key not in train and taken[label] < per_label and (texts_left[label] > keep_one or not taken[label]):
            train[key] = example
            taken[label] += 1
            texts_left.subtract(labels_of[key])
    return list(train.values()), [example for key, example in rows if key not in train]


def stratified_order(labels: Sequence[str], rng: random.Random) -> list[int]:
    """Row indices in a random order of which every stretch holds the labels in about their overall shares."""
    groups = defaultdict(list)
    for index, label in enumerate(labels):
        groups[label].append(index)
    places = {}
    for members in groups.values():
        rng.shuffle(members)
        for rank, index in enumerate(members):
            places[index] = (rank + rng.random()) / len(members)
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


def hold_out(examples: Sequence[dspy.Example], most: int, seed: int) -> tuple[list[dspy.Example], list[dspy.Example]]:
    """The rows kept, and up to `most` held out. Both sides have about the label shares of the whole.

    At most half of a label's texts are held out, and no text lands on both sides.
    """
    check_count("test_rows", most, 0)
    keys = [input_key(example) for example in examples]
    distinct = list(dict(zip(keys, examples, strict=True)).items())
    room = {label: count // 2 for label, count in Counter(row.label for _, row in distinct).items()}
    held: dict[str, dspy.Example] = {}
    for index in stratified_order([row.label for _, row in distinct], random.Random(seed)):
        key, row = distinct[index]
        if len(held) < most and room[row.label]:
            room[row.label] -= 1
            held[key] = row
    return [row for key, row in zip(keys, examples, strict=True) if key not in held], list(held.values())
