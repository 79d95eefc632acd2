"""Selectors, on made-up answers of known quality."""

import random

import pytest

from labelwright.optimizers.search.candidate import Answer, Candidate
from labelwright.optimizers.search.metric import Metric
from labelwright.optimizers.search.scoreboard import Scoreboard
from labelwright.optimizers.search.selectors import SELECTORS, select


def play(name, accuracies, standing=(), size=200):
    gold = [str(row % 4) for row in range(size)]
    chances = [*standing, *accuracies]
    asked = []

    def ask(pairs):
        asked.extend(pairs)
        return [Answer(gold[r] if random.Random(f"{c.id} {r}").random() < chances[c.id] else "0") for c, r in pairs]

    board = Scoreboard(gold, range(size), Metric("weighted_f1", gold, None), ask)
    candidates = [Candidate(number, ()) for number in range(len(chances))]
    board.play(beam := candidates[: len(standing)])
    asked.clear()
    return (
        board,
        select(SELECTORS[name], board, candidates[len(standing) :], beam, 3, random.Random(0)),
        candidates,
        asked,
    )


@pytest.mark.parametrize("name", SELECTORS)
def test_the_clear_winner_wins_and_only_full_scores_are_kept(name):
    board, beam, candidates, asked = play(name, [0.3] * 6 + [0.95] + [0.3] * 3, standing=[0.5, 0.55, 0.6])
    assert beam[0].id == 9 and len(beam) == 3 and len(set(asked)) == len(asked)
    assert all((board.score(each) is None) == (len(board.answers[each]) < 200) for each in candidates)
    assert all(board.score(each) is not None for each in beam)
    assert len(asked) == 2000 if name == "full" else len(asked) < 1300


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("size", [1, 5, 20])
@pytest.mark.parametrize("count", [1, 7])
def test_few_rows_or_candidates(name, size, count):
    board, beam, *_ = play(name, [0.5] * count, size=size)
    assert beam and all(len(board.answers[each]) == size for each in beam)


def test_a_race_drops_the_hopeless_after_the_first_block():
    _, beam, _, asked = play("race", [0.05] * 10, standing=[0.9, 0.9, 0.9])
    assert {each.id for each in beam} == {0, 1, 2} and {row for _, row in asked} == set(range(len(asked) // 10))
    assert len(asked) <= 300
