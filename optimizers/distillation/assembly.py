"""From a taught student to a certified cascade, and to what that cascade would do on the labelled rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...fitting.arrays import Codes, Floats, Vectors, as_saved
from ...fitting.certificate import NEVER, Guesses
from ...fitting.diversity import centres_of
from ...fitting.links import ONE_LABEL
from ...fitting.thresholds import review_threshold
from ...lms.embedders import Embedder, NGrams
from ...modules.decision.cascade import Cascade
from ...modules.decision.monitor import CHECKED_SHARE
from ...modules.evaluation import Evaluation
from ...modules.evidence.familiarity import Familiarity
from ...modules.questions.codebook import Codebook
from ...tasks.metrics import Scores, shares_of
from ...tasks.sheets import is_fair
from ...tasks.targets import Target, is_right, members
from ..search.distillation import Point
from ..search.report import RowBill
from .lessons import Texts

_CENTRES, _NGRAM_CENTRES, _ROWS_A_CENTRE = 128, 16, 8
_UNFAMILIAR_SHARE = 0.005
_EVERY_NTH_HELD_OUT = 4
_CURVE_POINTS = 20


def familiarity(embedder: Embedder, vectors: Vectors, seed: int) -> Familiarity:
    """It takes all but one in 200 rows like these for familiar."""
    is_held_out = np.arange(len(vectors)) % _EVERY_NTH_HELD_OUT == 0
    most = _NGRAM_CENTRES if isinstance(embedder, NGrams) else _CENTRES
    centres = as_saved(centres_of(vectors[~is_held_out], min(most, 1 + len(vectors) // _ROWS_A_CENTRE), seed))
    likeness = (vectors[is_held_out] @ centres.T).max(1)
    return Familiarity(embedder, centres, float(np.quantile(likeness, _UNFAMILIAR_SHARE)))


def vectors_by(cascade: Cascade, texts: Texts) -> Callable[[Embedder], Vectors]:
    blocks = {embedder.pin: block for embedder, block in zip(cascade.embedders, texts.blocks, strict=True)}
    return lambda embedder: blocks[embedder.pin]


@dataclass(frozen=True)
class Labelled:
    """Labelled rows as the teacher and the student answer them, neither having been fitted to the row."""

    teacher: Evaluation
    guesses: Guesses
    confidence: Floats

    def answers(self, cascade: Cascade) -> tuple[list[Target | None], Floats]:
        """The cascade's labels and confidences."""
        is_local = self.guesses.are_local(cascade.least_margins)
        rows = zip(is_local, self.guesses.labels, self.teacher.predicted, strict=True)
        teachers = [each.confidence or 0.0 for each in self.teacher.predictions]
        labels = [cascade.link.target(own, cascade.labels) if local else other for local, own, other in rows]
        return labels, np.where(is_local, self.confidence, teachers)

    def weighted_f1(self, cascade: Cascade) -> float:
        return Scores(self.teacher.gold, self.answers(cascade)[0], self.teacher.label_shares).weighted_f1


def joint_threshold(
    codebook: Codebook,
    teacher: Evaluation,
    answers: Sequence[Target | None],
    confidence: Floats,
    label_shares: Mapping[str, float] | None,
    precision: float,
) -> float | None:
    """One review threshold for a whole cascade. The teacher's own was found for all rows, not for the hard ones."""
    fair = [place for place, row in enumerate(teacher.rows) if is_fair(row)]
    gold, given = [teacher.gold[place] for place in fair], [answers[place] for place in fair]
    present = {label for target in gold for label in members(target)} - {codebook.catch_all}
    may_pass = [target is not None and present.issuperset(members(target)) for target in given]
    rightness = np.array(list(map(is_right, gold, given)), dtype=bool)
    shares: Floats | None
    if codebook.multi_label:
        codes, shares = np.zeros(len(gold), dtype=int), np.ones(1)
    elif label_shares is None and set(codebook.labels) - {codebook.catch_all, *present}:
        return None
    else:
        codes = ONE_LABEL.codes(gold, codebook.labels)
        shares = None if label_shares is None else shares_of(codebook.labels, label_shares)
    return review_threshold(np.where(may_pass, confidence[fair], -1.0), rightness, codes, shares, precision)


@dataclass(frozen=True)
class Outlook:
    """What a cascade would do in production.

    Attributes:
        guesses, teachers: The student's and the teacher's answers to the random sample.
        asking, embedding: The bills of a row that goes to the model, and of any row.
    """

    guesses: Guesses
    teachers: Codes
    labelled: Labelled | None
    asking: RowBill
    embedding: RowBill

    def point(self, cascade: Cascade) -> Point:
        is_local = self.guesses.are_local(cascade.least_margins)
        sent = 1 - float(is_local.mean()) * (1 - CHECKED_SHARE)
        usd, for_embedding = self.asking.usd_per_1000, self.embedding.usd_per_1000
        return Point(
            sent_share=sent,
            agreement=1 - float((is_local & self.guesses.disagree(self.teachers)).mean()),
            weighted_f1=self.labelled.weighted_f1(cascade) if self.labelled else None,
            tokens_a_row=sent * self.asking.tokens + self.embedding.tokens,
            usd_a_million=None if usd is None or for_embedding is None else 1000 * (sent * usd + for_embedding),
        )

    def curve(self, cascade: Cascade) -> list[Point]:
        quantiles = np.quantile(self.guesses.margins, np.linspace(1, 0, _CURVE_POINTS + 1)[1:])
        margins: Sequence[float] = [NEVER, *np.maximum(quantiles, 0)]
        return [self.point(replace(cascade, least_margins=np.full(len(cascade.labels), each))) for each in margins]
