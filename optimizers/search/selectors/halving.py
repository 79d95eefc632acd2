"""Successive halving (Karnin et al. 2013) on half the rows."""

import math
import random

from ..candidate import Candidate
from ..scoreboard import Scoreboard


def halving(
    board: Scoreboard, new: list[Candidate], beam: list[Candidate], keep: int, rng: random.Random
) -> list[Candidate]:
    """Drop the worse half and double the rows, until `keep` are left."""
    stages = max(0, math.ceil(math.log2(len(new) / keep)))
    for stage in range(stages, 0, -1):
        rows = board.rows[: math.ceil(len(board.rows) / 2**stage)]
        board.play(new, rows)
        new = board.leaders(new, rows)[: max(keep, math.ceil(len(new) / 2))]
    return new
