"""Choosing training rows to show as examples."""

from collections import defaultdict

from ...modules.prompt import render_row
from ..search.candidate import Candidate
from ..search.run import Run

_LAYERS = 4


def size_of(run: Run, row: int) -> int:
    """The bytes that showing a row adds to the prompt."""
    return len(f"{render_row(run.student.rows[row])}\nLabel: {run.board.gold[row]}\n\n".encode())


def rows_by_label(run: Run) -> dict[str, list[int]]:
    """Each label's training rows, shortest first."""
    groups = defaultdict(list)
    for row in sorted(run.train, key=lambda row: size_of(run, row)):
        if row not in run.board.failed:
            groups[run.board.gold[row]].append(row)
    return groups


def with_examples(run: Run, current: Candidate, room: float, most: int) -> Candidate | None:
    """`current` with the rows that promise most for their size, a layer of one a label at a time.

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
    if not layers:
        return None
    shown = {row for layer in layers for row in layer}
    spare = {gold[rows[0]]: next((row for row in rows if row not in shown), None) for rows in groups}
    stand_ins = tuple(other for row in layers[0] if (other := spare[gold[row]]) is not None)
    return run.variant(current, "examples", examples=tuple(map(tuple, layers)), stand_ins=stand_ins)
