"""Setting rows apart to be scored on, so that no near copy of one is trained on."""

import random
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import dspy

from ..errors import check_count
from .labels import short_list
from .sheets import is_fair
from .splits import input_key, stratified_order

_ALIKE = 0.8
"""The share of their runs of three characters that two texts have in common, if one is a near copy of the other."""
_BITS, _CHARS_COMPARED = 4096, 1000
_FEWEST_OF_A_TEMPLATE = 4
_NOT_WORDS = re.compile(r"[\W_]+")


class Copies:
    """Finds the rows that repeat a row's text, or nearly repeat it under the same label.

    Attributes:
        templated: The labels most of whose rows are near copies of one row. Holding those out together would leave
            the label nothing to learn from, so they count as different rows.
    """

    def __init__(self, rows: Sequence[dspy.Example], labels: Sequence[str]) -> None:
        self.keys, self.labels = list(map(input_key, rows)), labels
        self.templated: set[str] = set()
        self._rows_with: dict[str, list[int]] = defaultdict(list)
        self._keys_under: dict[str, set[str]] = defaultdict(set)
        for index, (key, label) in enumerate(zip(self.keys, self.labels, strict=True)):
            self._rows_with[key].append(index)
            self._keys_under[label].add(key)
        self._marks = cache(_marks)

    def of(self, index: int) -> set[int]:
        """The row itself is among them."""
        key, label = self.keys[index], self.labels[index]
        own, others = self._marks(key), self._keys_under[label]
        alike = [other for other in others if _likeness(own, self._marks(other)) >= _ALIKE]
        if len(alike) >= _FEWEST_OF_A_TEMPLATE and 2 * len(alike) > len(others):
            self.templated.add(label)
            alike = []
        return {row for each in (key, *alike) for row in self._rows_with[each]}

    @property
    def warnings(self) -> list[str]:
        if not self.templated:
            return []
        labels = short_list(repr(label) for label in sorted(self.templated))
        return [f"most rows of {labels} are near copies of one another, so the score says little about other texts"]

    def apart_from(self, scored: Iterable[int]) -> list[int]:
        """The rows that may be trained on."""
        barred = set[int]().union(*map(self.of, scored))
        return [index for index in range(len(self.keys)) if index not in barred]


def _marks(text: str) -> int:
    """A bit for each of its runs of three characters."""
    words = f" {_NOT_WORDS.sub(' ', text[:_CHARS_COMPARED]).strip()} "
    runs = {words[start : start + 3] for start in range(len(words) - 2)}
    return sum(1 << bit for bit in {zlib.crc32(run.encode(errors="replace")) % _BITS for run in runs})


def _likeness(one: int, other: int) -> float:
    return 2 * (one & other).bit_count() / max(1, one.bit_count() + other.bit_count())


def _fair_order(rows: Sequence[dspy.Example], copies: Copies, seed: int) -> list[int]:
    """The fair rows, one for each text, in an order that is stratified by label."""
    distinct = list({copies.keys[index]: index for index, row in enumerate(rows) if is_fair(row)}.values())
    order = stratified_order([copies.labels[index] for index in distinct], random.Random(seed))
    return [distinct[place] for place in order]


def hold_out(rows: Sequence[dspy.Example], copies: Copies, most: int, seed: int) -> list[int]:
    """Up to `most` rows, with about the label shares of the whole. With their copies, half a label's texts at most."""
    check_count("test_rows", most, 0)
    order = _fair_order(rows, copies, seed)
    room = {label: count // 2 for label, count in Counter(copies.labels[index] for index in order).items()}
    held: list[int] = []
    barred: set[str] = set()
    for index in order:
        label = copies.labels[index]
        if len(held) < most and (room[label] or copies.keys[index] in barred):
            taken = {copies.keys[each] for each in copies.of(index)} - barred
            if len(taken) <= room[label]:
                room[label] -= len(taken)
                barred |= taken
                held.append(index)
    return held


def deal_folds(rows: Sequence[dspy.Example], copies: Copies, count: int, seed: int) -> list[list[int]]:
    """The fair rows in at most `count` folds, each row with its copies, and each label's rows dealt in turn."""
    order = sorted(_fair_order(rows, copies, seed), key=copies.labels.__getitem__)
    folds: list[list[int]] = [[] for _ in range(count)]
    waiting, turn = set(order), 0
    for index in order:
        if index in waiting:
            together = copies.of(index) & waiting
            folds[turn % count] += sorted(together)
            waiting, turn = waiting - together, turn + 1
    return [fold for fold in folds if fold]
