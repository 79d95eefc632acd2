"""The step that shows the same few training rows in every prompt."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace

from ...modules.questions.codebook import Codebook
from ...modules.questions.prompt import Demo
from ...tasks.targets import from_plain
from ..search.candidate import Candidate, ShownRows
from ..search.estimate import EXAMPLE_BYTES, Work
from ..search.setup import Setup
from .step import Limits, Search, Step

_LAYERS = 4
_SHORTEST_CLIP = 120
_SHRINK = 0.8
"""By which the examples are cut back until the budget can score them."""


@dataclass(frozen=True)
class FixedExamples(Step):
    """Shows up to half of each label's rows, the shortest first."""

    name = "examples"

    def run(self, search: Search) -> None:
        base = search.judge.winner
        state = replace(search.run.state(base), examples=ShownRows(), nearest=None)
        room = search.room(state)
        while (shown := _choose(search, room)).layers:
            size = size_of(search, shown.rows, shown.clip)
            if search.can_pay(growth=size):
                search.judge.consider(search.run.variant(base, self.name, examples=shown, nearest=None))
                return
            room = size * _SHRINK

    def work(self, setup: Setup, limits: Limits) -> tuple[Work, Work]:
        sizes = setup.sizes
        count = min(len(setup.train) / 2, _LAYERS * sizes.labels)
        if limits.max_demos is not None:
            count = min(count, limits.max_demos)
        room = limits.prompt_bytes - sizes.seed_bytes - sizes.label_bytes
        most = min(room, count * (sizes.short_row_bytes + sizes.label_bytes / sizes.labels + EXAMPLE_BYTES))
        if most <= 0:
            return Work(0), Work(0)
        is_sure = len(setup.train) >= 2 * sizes.labels and most > sizes.short_row_bytes
        return Work(setup.choosing_share if is_sure else 0, growth=most * _SHRINK), Work(
            setup.choosing_share, growth=most
        )


def size_of(search: Search, rows: list[int], clip: int | None = None) -> int:
    """The bytes that showing the rows adds to the prompt."""
    inputs = search.material.classifier.codebook.inputs
    demos = (search.run.setup.student.demo(row, clip) for row in rows)
    return sum(len(f"{Demo(inputs.read(demo).shown, from_plain(demo.label))}\n\n".encode()) for demo in demos)


def rows_by_label(search: Search) -> dict[str, list[int]]:
    """Each label's training rows that can be shown, shortest first."""
    board, readable = search.run.board, search.material.rows
    groups = defaultdict(list)
    rows = [row for row in search.run.setup.train if row in readable and row not in board.failed]
    rows = [row for row in rows if row not in search.material.suspects]
    for row in sorted(rows, key=lambda row: len(readable[row].shown.encode())):
        groups[search.run.setup.student.reader.strata[row]].append(row)
    return groups


def _clip_for(search: Search, rows: list[int], room: float) -> int | None:
    """The length at which to cut texts so that these rows fit; None if they fit whole, or make sense only whole."""
    student = search.run.setup.student
    has_passage = any(student.classifier_inputs(row).get("passage") for row in search.run.setup.train)
    if has_passage or not search.material.has_fixed_meanings or size_of(search, rows) <= room:
        return None
    lengths = range(_SHORTEST_CLIP + 1, int(room))
    return _SHORTEST_CLIP + bisect_right(lengths, room, key=lambda clip: size_of(search, rows, clip))


def _choose(search: Search, room: float) -> ShownRows:
    """Layers of one row a label. Texts are cut short if that lets more labels have an example.

    At most half of a label's rows are shown: the others stand in for them while they are scored. Whether the model
    gets a row wrong plays no part, since mislabelled rows are twice as common among those.
    """
    run, most = search.run, search.limits.max_demos
    most = len(run.setup.train) if most is None else most
    groups = [rows for rows in rows_by_label(search).values() if len(rows) > 1]
    clip = _clip_for(search, [rows[0] for rows in groups][:most], room)
    layers: list[tuple[int, ...]] = []
    for depth in range(_LAYERS):
        sizes = {rows[depth]: size_of(search, [rows[depth]], clip) for rows in groups if len(rows) >= 2 * (depth + 1)}
        layer = []
        for row in sorted(sizes, key=sizes.__getitem__):
            if most and sizes[row] <= room:
                layer.append(row)
                room, most = room - sizes[row], most - 1
        run.rng.shuffle(layer)
        if layer:
            layers.append(tuple(layer))
    shown, gold = set(ShownRows(tuple(layers)).rows), run.setup.student.reader.strata
    spare = {gold[rows[0]]: next(row for row in rows if row not in shown) for rows in groups}
    return ShownRows(tuple(layers), tuple(tuple(spare[gold[row]] for row in layer) for layer in layers), clip)


def with_codebook(search: Search, origin: str, codebook: Codebook) -> Candidate:
    """The winner with another codebook, less the last of its examples if they then no longer fit."""
    state = replace(search.run.state(search.judge.winner), codebook=codebook)
    shown, excess = state.examples, -search.room(state)
    layers = [list(layer) for layer in shown.layers]
    while layers and excess > 0:
        excess -= size_of(search, [layers[-1].pop()], shown.clip)
        layers = [layer for layer in layers if layer]
    stand_ins = tuple(others[: len(layer)] for layer, others in zip(layers, shown.stand_ins, strict=False))
    fewer = ShownRows(tuple(map(tuple, layers)), stand_ins, shown.clip)
    return search.run.variant(search.judge.winner, origin, codebook=codebook, examples=fewer)
