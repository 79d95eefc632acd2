"""How likely each row's label is to be wrong, from scores by fits that did not hold the row."""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .arrays import Codes, Flags, Floats, log_softmax
from .head import MODEL
from .sets import train_set_head

_WRONG_ROWS, _WRONG_PAIRS = 0.05, 0.005
"""The share of labels that are taken to be wrong beforehand: of rows with one, and of pairs of a row and a label."""
_PENALTY = 0.25
_FEWEST_ROWS_OF_A_TWIN, _TOLD_APART, _KEPT_BETWEEN = 4, 0.65, 0.7


class Doubts(NamedTuple):
    """For each row, the chance that its label is wrong, and each label's probability."""

    wrong: Floats
    probabilities: Floats


def _chance_wrong(given: Floats, if_wrong: Floats, beforehand: float) -> Floats:
    return np.asarray(beforehand * if_wrong / (beforehand * if_wrong + (1 - beforehand) * given))


def doubts_of_one(tables: Mapping[str, Floats], gold: Codes) -> Doubts:
    """The tables are weighed so as to explain the labels, allowing for a few that are random. How common a label is
    plays no part, or every row of a rare one would be in doubt."""
    from scipy.optimize import minimize

    stack = np.array(list(tables.values()))
    stack -= stack.mean(2, keepdims=True)
    stack /= np.maximum(stack.std((1, 2), keepdims=True), 1e-3)
    rows, others = np.arange(len(gold)), stack.shape[2] - 1

    def doubts(weights: Floats) -> Doubts:
        chances = np.exp(log_softmax(np.tensordot(weights, stack, 1)))
        return Doubts(_chance_wrong(chances[rows, gold], (1 - chances[rows, gold]) / others, _WRONG_ROWS), chances)

    def loss(weights: Floats) -> float:
        given = doubts(weights).probabilities[rows, gold]
        explained = (1 - _WRONG_ROWS) * given + _WRONG_ROWS * (1 - given) / others
        return float(-np.log(explained).sum() + _PENALTY * weights @ weights)

    return doubts(minimize(loss, np.full(len(stack), 0.5), bounds=[(0, None)] * len(stack), method="TNC").x)


def doubts_of_several(tables: Mapping[str, Floats], gold: Flags) -> Doubts:
    """A row is as doubtful as the likeliest mistake among its labels, given or left off."""
    chances = train_set_head({MODEL: np.zeros(gold.shape), **tables}, gold)[2]
    given = np.where(gold, chances, 1 - chances)
    return Doubts(_chance_wrong(given, 1 - given, _WRONG_PAIRS).max(1), chances)


def twin_labels(probabilities: Floats, gold: Codes) -> list[tuple[int, int, float]]:
    """Pairs of labels whose rows stand apart from the rest and not from each other, with how often they are told
    apart, where 0.5 is chance. The least distinct come first."""
    counts, likeliest = np.bincount(gold, minlength=probabilities.shape[1]), probabilities.argmax(1)
    taken_for = np.zeros((len(counts), len(counts)))
    np.add.at(taken_for, (gold, likeliest), 1 / counts[gold])
    pairs = []
    for one, other in combinations(np.flatnonzero(counts >= _FEWEST_ROWS_OF_A_TWIN).tolist(), 2):
        if taken_for[one, other] + taken_for[other, one] > 0:
            leads = probabilities[:, one] > probabilities[:, other]
            told_apart = (leads[gold == one].mean() + 1 - leads[gold == other].mean()) / 2
            if told_apart <= _TOLD_APART and taken_for[np.ix_([one, other], [one, other])].sum() >= 2 * _KEPT_BETWEEN:
                pairs.append((one, other, float(told_apart)))
    return sorted(pairs, key=lambda pair: pair[2])
