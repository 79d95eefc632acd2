"""The labelled rows whose label is probably wrong. A compile and `audit` find them the same way."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...fitting.arrays import Floats
from ...fitting.doubts import doubts_of_one, doubts_of_several
from ...fitting.head import MODEL
from ...fitting.links import ONE_LABEL, indicators, link_for
from ...modules.decision.calibration import set_tables
from ...modules.evidence.reading import PROBABILITIES, VOTE, Reading, model_table
from ...modules.questions.codebook import Codebook
from ...tasks.targets import Target
from .learning import Learnt

FEWEST_ROWS = 10
_SURE_WRONG, _SURE_OF_THE_OTHER = 0.9, 0.8


class Doubt(NamedTuple):
    """`wrong` is the chance that the row's label is wrong."""

    wrong: float
    likelier: Target
    confidence: float
    probabilities: Floats

    @property
    def is_serious(self) -> bool:
        return self.wrong >= _SURE_WRONG and self.confidence >= _SURE_OF_THE_OTHER


def doubts_about(
    book: Codebook, gold: Sequence[Target], learnt: Mapping[str, Learnt], readings: Mapping[int, Reading]
) -> dict[int, Doubt]:
    """By row: from the rows' own words and, for those that have one, the model's answer."""
    scored = list(next(iter(learnt.values())).out_of_fold) if learnt else []
    doubts: dict[int, Doubt] = {}
    for rows, answers in [
        (scored, []),
        (asked := [row for row in scored if row in readings], [readings[row] for row in asked]),
    ]:
        if len(rows) >= FEWEST_ROWS:
            tables = {name: np.array([each.out_of_fold[row] for row in rows]) for name, each in learnt.items()}
            doubts.update(zip(rows, _weighed(book, [gold[row] for row in rows], tables, answers), strict=True))
    return doubts


def _weighed(book: Codebook, gold: list[Target], tables: dict[str, Floats], answers: list[Reading]) -> list[Doubt]:
    reads = PROBABILITIES if all(each.probabilities for each in answers) else VOTE
    if book.multi_label:
        tables = set_tables(reads, book.labels, answers, tables) if answers else tables
        wrong, chances = doubts_of_several(tables, indicators(gold, book.labels))
    else:
        tables |= {MODEL: model_table(reads, answers, book.labels)} if answers else {}
        wrong, chances = doubts_of_one(tables, ONE_LABEL.codes(gold, book.labels))
    link = link_for(book.multi_label)
    likelier = [
        link.target(code, book.labels) for code in link.guesses(chances - 0.5, np.ones(len(gold), dtype=bool)).labels
    ]
    return list(map(Doubt, wrong.tolist(), likelier, link.confidence(chances).tolist(), chances))
