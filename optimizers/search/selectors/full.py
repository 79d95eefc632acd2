"""Score every candidate on every row."""

import random

from ..candidate import Candidate
from ..scoreboard import Scoreboard


def full(
    board: Scoreboard, new: list[Candidate], beam: list[Candidate], keep: int, rng: random.Random
) -> list[Candidate]:
    return new
