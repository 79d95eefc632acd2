"""Teaching the student: diverse rows first, then those that it is unsure of, until more would not lower the bill."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...fitting.arrays import Codes, Floats, Vectors
from ...fitting.discriminant import Linear
from ...fitting.diversity import diverse
from ...fitting.links import Link
from ...fitting.logistic import best_temperature, fit_logistic, out_of_fold_scores, summed_scores
from .teacher import Teacher, Unlabelled

_FIRST_ROWS, _FIRST_A_LABEL, _ROWS_A_ROUND = 300, 4, 200
_UNSURE_FOR_EACH_CHOSEN = 3
_PATIENCE = 2
_LEAST_SAVING, _LEAST_PART_SAVED = 0.005, 0.05
"""Over `_PATIENCE` rounds, the share of rows that go to the model must fall by both: in all, and of itself."""
_HEADROOM = 0.7
"""A certificate has to leave room for chance, so it allows about this part of the disagreement that it promises."""
_FEWEST_ROWS = 8


@dataclass(frozen=True)
class Texts:
    """Some rows' vectors, in one block for each embedder. The last block is the best for telling rows apart."""

    blocks: Sequence[Vectors]

    def take(self, places: Codes) -> "Texts":
        return Texts([block[places] for block in self.blocks])

    def plus(self, other: "Texts") -> "Texts":
        return Texts([np.vstack(pair) for pair in zip(self.blocks, other.blocks, strict=True)])

    def __len__(self) -> int:
        return len(self.blocks[0])


@dataclass(frozen=True)
class Taught:
    """A student, and what is known of it without a sample.

    Attributes:
        asked: The places in the pool of the rows that it learnt from.
        out_of_fold: Its scores for those and then for the labelled rows, each from a fit that did not hold the row.
        sent_shares: After each round, about what share of rows would go to the model.
    """

    fitted: list[Linear]
    asked: Codes
    out_of_fold: Floats
    sent_shares: list[float]


def teach(
    teacher: Teacher,
    pool: Sequence[Unlabelled],
    vectors: Texts,
    labelled: tuple[Texts, Floats],
    agreement: float,
    room: Callable[[int, int], int],
    seed: int,
) -> Taught | None:
    """None if the teacher gave too few labels to learn from.

    Args:
        labelled: The labelled rows' vectors and targets.
        room: Given how many rows have been asked about and how many more are wanted, how many more may be.
    """
    is_tried, link = np.zeros(len(pool), dtype=bool), teacher.link
    asked, taught = np.zeros(0, dtype=int), None
    wanted, candidates = max(_FIRST_ROWS, _FIRST_A_LABEL * labelled[1].shape[1]), np.arange(len(pool))
    while len(candidates) and (count := room(int(is_tried.sum()), wanted)):
        if taught:
            candidates = candidates[: _UNSURE_FOR_EACH_CHOSEN * count]
        chosen = candidates[diverse(vectors.blocks[-1][candidates], count, seed)]
        is_tried[chosen] = True
        teacher.ask([pool[place] for place in chosen])
        asked = np.concatenate([asked, chosen[[teacher.has_label(pool[place]) for place in chosen]]])
        if len(asked) < _FEWEST_ROWS:
            return None
        blocks = vectors.take(asked).plus(labelled[0]).blocks
        targets = np.vstack([teacher.targets([pool[place] for place in asked]), labelled[1]])
        fitted, out_of_fold = fit_logistic(blocks, targets, link), out_of_fold_scores(blocks, targets, link)
        scores = summed_scores(fitted, vectors.blocks)
        scores[asked] = out_of_fold[: len(asked)]
        sent = _sent_share(scores, out_of_fold[: len(asked)], link.hardened(targets[: len(asked)]), agreement, link)
        taught = Taught(fitted, asked, out_of_fold, [*(taught.sent_shares if taught else []), sent])
        if _has_levelled_off(taught.sent_shares):
            break
        by_doubt = np.argsort(link.guesses(scores, np.ones(len(pool), dtype=bool)).margins, kind="stable")
        wanted, candidates = _ROWS_A_ROUND, by_doubt[~is_tried[by_doubt]]
    return taught


def _sent_share(scores: Floats, out_of_fold: Floats, teachers: Floats, agreement: float, link: Link) -> float:
    """By the student's own doubts about the pool, once these are scaled to how often it really disagrees."""
    temperature = best_temperature(out_of_fold, teachers, link)
    doubts = np.sort(1 - link.confidence(link.probabilities(scores / temperature)))
    return float(np.mean(doubts.cumsum() > _HEADROOM * (1 - agreement) * len(doubts)))


def _has_levelled_off(sent_shares: list[float]) -> bool:
    if sent_shares[-1] < _LEAST_SAVING:
        return True
    if len(sent_shares) <= _PATIENCE:
        return False
    before = min(sent_shares[:-_PATIENCE])
    return before - min(sent_shares[-_PATIENCE:]) < max(_LEAST_SAVING, _LEAST_PART_SAVED * before)
