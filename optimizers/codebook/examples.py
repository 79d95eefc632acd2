"""Choosing training rows to show as examples."""

from collections import defaultdict
from typing import Any

from ...modules.prompt import render_row
from ..search.candidate import Candidate, Part
from ..search.run import Run

_LAYERS = 4


def size_of(run: Run, *rows: int) -> int:
    """The bytes that showing the rows adds to the prompt."""
    return sum(len(f"{render_row(run.student.rows[r])}\nLabel: {run.board.gold[r]}\n\n".encode()) for r in rows)


def rows_by_label(run: Run) -> dict[str, list[int]]:
    """Each label's training rows, shortest first."""
    groups = defaultdict(list)
    for row in sorted(run.train, key=lambda row: size_of(run, row)):
        if row not in run.board.failed:
            groups[run.board.gold[row]].append(row)
    return groups


def choose(run: Run, current: Candidate, room: float, most: int) -> list[list[int]]:
    """The rows that promise most for their size, in layers of one a label.

    A row promises more if the codebook gets it wrong. At most half of a label's rows are shown: the others stand in
    for them while they are scored, and judge whether the examples helped.
    """
    answers, gold = run.board.answers[current], run.board.gold

    def promise(row: int) -> float:
        return (1.5 if row in answers and answers[row].label != gold[row] else 1.0) / size_of(run, row)

    groups = [sorted(rows, key=promise, reverse=True) for rows in rows_by_label(run).values()]
    layers: list[list[int]] = []
    for depth in range(_LAYERS):
        layer = []
        for row in sorted((rows[depth] for rows in groups if len(rows) >= 2 * (depth + 1)), key=promise, reverse=True):
            if most and size_of(run, row) <= room:
                layer.append(row)
                room, most = room - size_of(run, row), most - 1
        run.rng.shuffle(layer)
        layers += [layer] * bool(layer)
    return layers


def showing(run: Run, layers: list[list[int]]) -> dict[str, Any]:
    """The fields of a `Part` that shows these layers."""
    groups, shown = rows_by_label(run), {row for layer in layers for row in layer}
    spare = {label: [row for row in rows if row not in shown] for label, rows in groups.items()}
    stand_ins = tuple(tuple(spare[run.board.gold[row]][0] for row in layer) for layer in layers)
    return {"examples": tuple(map(tuple, layers)), "stand_ins": stand_ins}


def fewer(run: Run, part: Part, excess: float) -> dict[str, Any]:
    """The same, for what is left of a part's examples once the last `excess` bytes of them are dropped."""
    layers = [list(layer) for layer in part.examples]
    while layers and excess > 0:
        excess -= size_of(run, layers[-1].pop())
        layers = [layer for layer in layers if layer]
    stand_ins = tuple(others[: len(layer)] for layer, others in zip(layers, part.stand_ins, strict=False))
    return {"examples": tuple(map(tuple, layers)), "stand_ins": stand_ins}
