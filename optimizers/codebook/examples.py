"""Choosing training rows to show as examples."""

from bisect import bisect_right
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from ...errors import RowError
from ...modules.prompt import render_row
from ..search.candidate import Candidate, Part
from ..search.run import Run

_LAYERS = 4


def size_of(run: Run, *rows: int, clip: int | None = None) -> int:
    """The bytes that showing the rows adds to the prompt."""
    demos = (run.student.demo(row, clip) for row in rows)
    return sum(len(f"{render_row(demo)}\nLabel: {demo.label}\n\n".encode()) for demo in demos)


def rows_by_label(run: Run) -> dict[str, list[int]]:
    """Each label's training rows that can be shown, shortest first."""
    sizes = {}
    for row in run.train:
        with suppress(RowError):
            sizes[row] = size_of(run, row)
    groups = defaultdict(list)
    for row in sorted(sizes, key=sizes.__getitem__):
        if row not in run.board.failed:
            groups[run.board.gold[row]].append(row)
    return groups


def _clip_for(run: Run, rows: list[int], room: float, shortest: int) -> int | None:
    """The length at which to cut texts so that these rows fit; None if they fit whole, or make sense only whole."""
    is_plain = all(run.student.rows[row].get(name) is None for row in run.train for name in ("options", "passage"))
    if not is_plain or size_of(run, *rows) <= room:
        return None
    lengths = range(shortest + 1, int(room))
    return shortest + bisect_right(lengths, room, key=lambda clip: size_of(run, *rows, clip=clip))


def choose(run: Run, current: Candidate, room: float, most: int, shortest_clip: int) -> Part:
    """`current`'s part with the rows that promise most for their size, in layers of one a label.

    A row promises more if the codebook gets it wrong. At most half of a label's rows are shown: the others stand in
    for them while they are scored, and judge whether the examples helped. Texts are cut short if that lets more
    labels have an example.
    """
    answers, gold = run.board.answers[current], run.board.gold
    groups = [rows for rows in rows_by_label(run).values() if len(rows) > 1]
    clip = _clip_for(run, [rows[0] for rows in groups][:most], room, shortest_clip)
    sizes = {row: size_of(run, row, clip=clip) for rows in groups for row in rows}

    def promise(row: int) -> float:
        return (1.5 if row in answers and answers[row].label != gold[row] else 1.0) / sizes[row]

    ranked = [sorted(rows, key=promise, reverse=True) for rows in groups]
    layers: list[list[int]] = []
    for depth in range(_LAYERS):
        layer = []
        for row in sorted((rows[depth] for rows in ranked if len(rows) >= 2 * (depth + 1)), key=promise, reverse=True):
            if most and sizes[row] <= room:
                layer.append(row)
                room, most = room - sizes[row], most - 1
        run.rng.shuffle(layer)
        layers += [layer] * bool(layer)
    shown = set(chain(*layers))
    spare = {gold[rows[0]]: next(row for row in rows if row not in shown) for rows in groups}
    stand_ins = tuple(tuple(spare[gold[row]] for row in layer) for layer in layers)
    return replace(current.parts[0], examples=tuple(map(tuple, layers)), stand_ins=stand_ins, clip=clip)


def fewer(run: Run, part: Part, excess: float) -> Part:
    """`part` without the last `excess` bytes of its examples."""
    layers = [list(layer) for layer in part.examples]
    while layers and excess > 0:
        excess -= size_of(run, layers[-1].pop(), clip=part.clip)
        layers = [layer for layer in layers if layer]
    stand_ins = tuple(others[: len(layer)] for layer, others in zip(layers, part.stand_ins, strict=False))
    return replace(part, examples=tuple(map(tuple, layers)), stand_ins=stand_ins)
