"""Selectors decide which new candidates are worth scoring on every row.

Each takes the scoreboard, the new candidates, the standing beam, the beam's size and a random generator, and
returns the finalists. The loop completes their scores, so a beam only ever holds full scores.
"""

import random
from collections.abc import Callable

from ..candidate import Candidate
from ..scoreboard import Scoreboard
from .full import full
from .halving import halving
from .race import race
from .ucb import ucb

Selector = Callable[[Scoreboard, list[Candidate], list[Candidate], int, random.Random], list[Candidate]]

SELECTORS: dict[str, Selector] = {"full": full, "halving": halving, "ucb": ucb, "race": race}


def select(
    selector: Selector, board: Scoreboard, new: list[Candidate], beam: list[Candidate], keep: int, rng: random.Random
) -> list[Candidate]:
    """The best `keep` of the beam and the new candidates, best first."""
    finalists = selector(board, new, beam, keep, rng) if new else []
    board.play(finalists)
    return board.ranked([*beam, *new])[:keep]
