"""The step that gives each row its nearest examples, and a shortlist of labels."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np

from ...errors import check_count
from ...fitting.arrays import as_saved
from ...lms.embedders import Embedded
from ...modules.questions.nearest import Nearest, Neighbour, spoken
from ...tasks.splits import spread_over_labels
from ...tasks.targets import Target, members
from ..calibration.learning import distinct_rows
from ..search.candidate import ShownRows
from ..search.estimate import EXAMPLE_BYTES, Work
from ..search.setup import Setup
from .examples import size_of
from .step import Limits, Search, Step

_CLIP = 200
_SHOWN_BYTES, _FEWEST_SHOWN = 800, 3
"""Long examples are fewer, so that a row's prompt stays short."""
_RECALL = 0.97
_SHORTEST_LIST = 5
_WORTH_CUTTING = 0.75
"""A list that would keep more than this part of the labels stays whole, in the fixed text that providers cache."""


@dataclass(frozen=True)
class NearestExamples(Step):
    """Shows each row the labelled rows most like it, nearest last.

    The shortlist is the shortest that held the right label for 97% of the scored rows, each hidden from itself.

    Args:
        count: The most examples that a row is shown.
        max_texts: The most rows to keep as neighbours, spread over the labels. Each label keeps at least one.
    """

    name = "nearest"
    count: int = 8
    max_texts: int = 2000

    def __post_init__(self) -> None:
        check_count("count", self.count)
        check_count("max_texts", self.max_texts)

    def run(self, search: Search) -> None:
        run, base = search.run, search.judge.winner
        rows = self._kept(search) if search.material.has_fixed_meanings else []
        if not rows:
            return
        size = size_of(search, rows, _CLIP) / len(rows)
        room = search.room(replace(run.state(base), examples=ShownRows(), nearest=None))
        # A shortlist frees the room that most of the label list takes.
        if run.setup.sizes.labels > 10 * _SHORTEST_LIST and not run.setup.student.reader.is_multi_label:
            room += run.setup.sizes.label_bytes
        count = min(self._count(size), int(room / size))
        if count > 0 and search.can_pay(growth=count * size):
            nearest = _nearest(search, rows, count)
            search.judge.consider(run.variant(base, self.name, nearest=nearest, examples=ShownRows()))

    def _count(self, example_bytes: float) -> int:
        return min(self.count, max(_FEWEST_SHOWN, int(_SHOWN_BYTES / example_bytes)))

    def _kept(self, search: Search) -> list[int]:
        setup, gold, most = search.run.setup, search.run.board.gold, search.limits.max_demos
        texts = {row: each.text for row, each in search.material.rows.items() if row < setup.training_rows}
        rows = sorted(
            set(distinct_rows(texts, gold).values()) - search.run.board.failed.keys() - search.material.suspects
        )
        labels = [setup.student.reader.strata[row] for row in rows]
        if most is not None and most < len(set(labels)):
            return []
        most = self.max_texts if most is None else min(most, self.max_texts)
        return [rows[place] for place in spread_over_labels(labels, most, random.Random(setup.seed), at_least=1)]

    def work(self, setup: Setup, limits: Limits) -> tuple[Work, Work]:
        sizes = setup.sizes
        if limits.max_demos is not None and limits.max_demos < sizes.labels:
            return Work(0), Work(0)
        size = min(sizes.row_bytes, _CLIP) + sizes.label_bytes / sizes.labels + EXAMPLE_BYTES
        shown = self._count(size) * size
        saved = sizes.label_bytes * max(0, 1 - _SHORTEST_LIST / sizes.labels)
        if setup.student.reader.is_multi_label:
            saved = 0
        is_sure = all(row.get("options") is None for row in setup.student.rows)
        least = Work(setup.choosing_share if is_sure else 0, growth=shown - saved)
        return least, Work(setup.choosing_share, growth=shown)


def _nearest(search: Search, rows: list[int], count: int) -> Nearest:
    run, material = search.run, search.material
    book, student, gold = material.classifier.codebook, run.setup.student, run.board.gold
    present = {label for row in rows for label in members(gold[row])}
    labels = tuple(label for label in book.labels if label in present)
    neighbours = tuple(Neighbour(book.inputs.kept(student.classifier_inputs(row), _CLIP), gold[row]) for row in rows)
    vectors = None
    run.ledger.phase = "embed"
    if material.embedder:
        texts = [*(material.rows[row].text for row in rows), *map(spoken, labels)]
        vectors = as_saved(material.embedder(texts, run.ledger))
    nearest = Nearest(book.inputs, neighbours, labels, count, None, _CLIP, material.embedder, vectors)
    return nearest if book.multi_label else replace(nearest, shortlist=_shortlist(search, nearest))


def _shortlist(search: Search, nearest: Nearest) -> int | None:
    run, readable = search.run, search.material.rows
    places: dict[Target, int] = {label: place for place, label in enumerate(nearest.labels)}
    rows = [row for row in sorted(run.board.rows) if row in readable and run.board.gold[row] in places]
    if not rows:
        return None
    embedded, ranks = Embedded([readable[row].text for row in rows], run.ledger), []
    for place, row in enumerate(rows):
        likeness = nearest.likeness(embedded, place, nearest.twins(run.setup.student.classifier_inputs(row)))
        ranks.append(1 + int(np.argmax(nearest.ranking(likeness) == places[run.board.gold[row]])))
    size = max(_SHORTEST_LIST, sorted(ranks)[math.ceil(_RECALL * len(ranks)) - 1])
    return size if size <= _WORTH_CUTTING * len(nearest.labels) else None
