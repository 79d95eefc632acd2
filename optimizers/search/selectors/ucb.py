"""Upper confidence bounds, as ProTeGi's authors use them."""

import math
import random

from ..candidate import Candidate
from ..scoreboard import Scoreboard

_PULLS = 8


def ucb(
    board: Scoreboard, new: list[Candidate], beam: list[Candidate], keep: int, rng: random.Random
) -> list[Candidate]:
    """Give more rows to the half with the highest score plus sqrt(ln t / rows seen)."""
    if len(new) <= keep:
        return new
    block = min(32, math.ceil(len(board.rows) / (2 * _PULLS)))
    seen = dict.fromkeys(new, 0)

    def bound(candidate: Candidate, pull: int) -> float:
        if not seen[candidate]:
            return math.inf
        return board.partial_score(candidate, board.rows) + math.sqrt(math.log(pull) / seen[candidate])

    for pull in range(1, _PULLS + 1):
        running = [candidate for candidate in new if not candidate.problem]
        chosen = sorted(running, key=lambda candidate: -bound(candidate, pull))[: math.ceil(len(new) / 2)]
        for start in sorted({seen[candidate] for candidate in chosen}, reverse=True):
            together = [candidate for candidate in chosen if seen[candidate] == start]
            board.play(together, board.rows[start : start + block])
            seen.update(dict.fromkeys(together, start + block))
    return board.leaders(new, board.rows)[:keep]
