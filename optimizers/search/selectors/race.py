"""Racing on the corpus metric: candidates meet the same rows in blocks, and the hopeless drop out."""

import math
import random

import numpy as np

from ....tasks.metrics import Floats
from ..candidate import Candidate
from ..scoreboard import Scoreboard

_FIRST_BLOCK = 6
_GROWTH = 1.5
_LEAST_CHANCE, _RISE = 0.15, 0.6
"""The chance needed to stay in starts low, when little is known, and rises with the share of rows seen."""


def race(
    board: Scoreboard, new: list[Candidate], beam: list[Candidate], keep: int, rng: random.Random
) -> list[Candidate]:
    """After each block, keep only the candidates with a fair chance of ending among the best `keep`."""
    generator = np.random.default_rng(rng.getrandbits(32))
    seen = max(_FIRST_BLOCK, len(board.rows) // 10)
    while seen < len(board.rows) and len(new) + len(beam) > keep and new:
        board.play(new, board.rows[:seen])
        if new := [candidate for candidate in new if not candidate.problem]:
            board.play(new, board.rows[:seen])  # a failed row is replaced by the next
            chances = _chances(board, new, beam, keep, board.rows[:seen], generator)
            for_free_places = sorted(chances, reverse=True)[: max(0, keep - len(beam))]
            least = min([_LEAST_CHANCE + _RISE * seen / len(board.rows), *for_free_places])
            new = [candidate for candidate, chance in zip(new, chances, strict=True) if chance >= least]
        seen = math.ceil(seen * _GROWTH)
    return new


def _chances(
    board: Scoreboard,
    new: list[Candidate],
    beam: list[Candidate],
    keep: int,
    rows: list[int],
    generator: np.random.Generator,
) -> Floats:
    """Each new candidate's chance that its full score reaches the beam.

    The metric is recomputed on bootstrap samples of the rows seen, the same samples for all, so the comparison is
    paired. The beam's full scores are known, which shows how much easier or harder these rows are than the rest.
    """
    rows = [row for row in rows if all(row in board.answers[candidate] for candidate in new)]
    draws = 40 if board.metric.is_slow else 150
    counts = generator.multinomial(len(rows), np.full(len(rows), 1 / len(rows)), draws).astype(float)
    counts[0] = 1
    values = np.array([board.resampled(candidate, rows, counts) for candidate in new + beam])
    known = np.array([board.score(candidate) for candidate in beam], dtype=float)
    if beam:
        values += known.mean() - values[len(new) :].mean(0)
    observed, spread = values[: len(new), :1], values[: len(new), 1:] - values[: len(new), 1:].mean(1, keepdims=True)
    # Candidates that have agreed so far may yet differ, by about a row.
    spread += generator.normal(0, 1 / len(rows), spread.shape)
    finals = observed + spread * math.sqrt(1 - len(rows) / len(board.rows))
    field = np.vstack([finals, np.repeat(known[:, None], draws - 1, axis=1)])
    bar = np.sort(field, axis=0)[-min(keep, len(field))]
    return np.asarray((finals >= bar).mean(1))
