"""Distilling one classifier."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import dspy
import numpy as np

from ...errors import LabelwrightError
from ...fitting.arrays import Floats
from ...fitting.certificate import NEVER, Guesses, certified_margin, rows_needed, sparing_labels
from ...fitting.links import indicators
from ...fitting.logistic import best_temperature
from ...lms.cost import Tally
from ...lms.embedders import Embedder
from ...lms.ledger import Ledger
from ...lms.tracked import endpoint_behind, require_lm
from ...modules.classifier import Classifier
from ...modules.decision.cascade import Cascade
from ...modules.decision.gate import why_closed
from ...modules.evaluation import Evaluation
from ...modules.evidence.local import LocalScores
from ...modules.token_use import TokenUse
from ...tasks.labels import fold
from ...tasks.splits import spread_over_labels, target_of
from ...tasks.targets import Target, members, strata
from ..search.distillation import Distillation
from ..search.production import bill_of, embedding_bill
from .assembly import Labelled, Outlook, familiarity, joint_threshold, vectors_by
from .lessons import Taught, Texts, teach
from .teacher import Teacher, Unlabelled

_SAMPLE_PART = 0.3
"""Of the rows that may be asked about, at most this part certifies. The rest teach."""
_DISAGREEMENTS_SAMPLED = 30
"""The sample is large enough for this many at the promised agreement. A larger one would gain little."""
_POOL_ROWS, _LABELLED_ROWS = 10_000, 4000
_LEAST_LOCAL_SHARE = 0.3
_HOPELESS_SENT_SHARE = 0.85
_MOSTLY_FAILED = 0.5


class Refusal(LabelwrightError):
    """Why distilling cannot help here."""


@dataclass(frozen=True)
class Settings:
    """See `Distill`."""

    agreement: float
    max_asked: int
    label_shares: Mapping[str, float] | None
    embedders: Sequence[Embedder]
    seed: int


def fewest_rows(agreement: float) -> int:
    return math.ceil(rows_needed(agreement) / _SAMPLE_PART)


def usual_asked(agreement: float) -> int:
    return math.ceil(_DISAGREEMENTS_SAMPLED / (1 - agreement) / _SAMPLE_PART - 1e-6)


class Job:
    """`rows` are a random selection of the unlabelled ones, in random order, with repeats as they came."""

    def __init__(
        self,
        classifier: Classifier,
        rows: Sequence[Unlabelled],
        labelled: Sequence[dspy.Example],
        teacher: Teacher,
        ledger: Ledger,
        settings: Settings,
    ) -> None:
        self._classifier, self._teacher, self._ledger, self._settings = classifier, teacher, ledger, settings
        self._labelled = labelled
        lm = require_lm(classifier.lm)
        self._stages = classifier.stages(lm.model)
        self._row_bytes = float(np.mean([len(each.row.shown.encode()) for each in rows])) if rows else 0.0
        prompt = self._stages.prompt
        size = self._row_bytes + prompt.usual_bytes - len(prompt.text.encode())
        usage = (classifier.token_use or TokenUse.guessed(prompt)).usage(round(size))
        self._row_cost = Tally.of(usage, endpoint_behind(lm).price)
        most = min(len(rows), settings.max_asked)
        set_aside = min(int(_SAMPLE_PART * most + 1e-6), int(_SAMPLE_PART * usual_asked(settings.agreement) + 1e-6))
        self._rows, self._sample = rows, rows[:set_aside]
        unseen = {fold(each.row.text) for each in self._sample}
        teaching = (each for each in rows[set_aside:] if not each.is_labelled and not each.is_held_out)
        self._pool = list({each.key: each for each in teaching if fold(each.row.text) not in unseen}.values())
        self._pool = self._pool[:_POOL_ROWS]
        self._unseen = unseen
        self.was_short_of_money = False

    def check(self) -> None:
        """Raise Refusal for whatever can be told before any call."""
        agreement, needed = self._settings.agreement, fewest_rows(self._settings.agreement)
        if any(each.row.options is not None for each in self._rows):
            raise Refusal("with options, a letter means something else in every row")
        if self._stages.lapse:
            raise Refusal(f"the teacher's calibration is not applied: {self._stages.lapse}")
        if self._classifier.precision and not self._labelled:
            raise Refusal("the wanted precision could not be vouched for without labelled rows")
        if why := why_closed(self._classifier.precision, self._stages.calibration):
            raise Refusal(f"the teacher cannot vouch for its precision: {why}")
        if min(len(self._rows), self._settings.max_asked) < needed or len(self._pool) < rows_needed(agreement):
            distinct = len({each.key for each in self._rows if not each.is_labelled and not each.is_held_out})
            raise Refusal(
                f"certifying an agreement of {agreement:g} takes at least {needed:,} different unlabelled rows besides "
                f"the labelled ones, and {usual_asked(agreement):,} to do it well; it may use "
                f"{min(distinct, self._settings.max_asked):,}"
            )

    def run(self, evaluation: Evaluation | None) -> tuple[Cascade, Distillation]:
        """`evaluation` has the teacher's out-of-fold answers to labelled rows."""
        if self._classifier.precision:  # the best that a student could do is to be right every time
            self._review_threshold(evaluation, evaluation.gold if evaluation else [], None)
        self._fit_sample_to_budget()
        pool, taught_gold = self._embed([each.row.text for each in self._pool]), self._gold(evaluation)
        labelled = self._embed([text for text, _ in taught_gold])
        labels = self._classifier.labels
        targets = indicators([label for _, label in taught_gold], labels).astype(float)
        self._ledger.phase = "teach"
        settings = self._settings
        taught = teach(
            self._teacher, self._pool, pool, (labelled, targets), settings.agreement, self._room, settings.seed
        )
        if taught is None:
            raise Refusal("too few of the teacher's answers were labels" + self._first_failure())
        if min(taught.sent_shares) > _HOPELESS_SENT_SHARE:
            raise self._too_little(1 - min(taught.sent_shares))
        student = self._student(taught, pool)
        cascade, guesses, teachers = self._certified(student, taught, pool)
        scored = None
        if evaluation:
            out_of_fold = zip((text for text, _ in taught_gold), taught.out_of_fold[len(taught.asked) :], strict=True)
            scored = self._on_labelled(cascade, evaluation, {fold(text): scores for text, scores in out_of_fold})
        if scored and cascade.precision:
            threshold = self._review_threshold(evaluation, *scored.answers(cascade))
            unvouched = tuple(label for label in labels if label not in set().union(*map(members, scored.teacher.gold)))
            cascade = replace(cascade, review_below=threshold, unvouched=unvouched)
        asking = bill_of(self._teacher.bills or [self._row_cost])
        embedders = {each.pin: each for each in (*cascade.embedders, *self._stages.embedders)}.values()
        outlook = Outlook(guesses, teachers, scored, asking, embedding_bill(embedders, self._row_bytes))
        found = Distillation(settings.agreement, None, len(taught.asked), len(teachers), outlook.point(cascade))
        return cascade, replace(found, curve=outlook.curve(cascade))

    def _fit_sample_to_budget(self) -> None:
        most = min(len(self._rows), self._settings.max_asked)
        affordable = self._teacher.affordable(most, self._row_cost)
        if affordable < (needed := fewest_rows(self._settings.agreement)):
            self.was_short_of_money = True
            raise Refusal(f"the budget pays for about {affordable:,} of the teacher's answers, and it takes {needed:,}")
        self._sample = self._sample[: int(_SAMPLE_PART * affordable + 1e-6)]

    def _room(self, asked: int, wanted: int) -> int:
        """How many more rows may teach, with enough left over to certify."""
        wanted = min(wanted, self._settings.max_asked - len(self._sample) - asked)
        room = max(0, self._teacher.affordable(wanted + len(self._sample), self._row_cost) - len(self._sample))
        self.was_short_of_money |= room < wanted
        self._ledger.round += 1
        return room

    def _embed(self, texts: Sequence[str]) -> Texts:
        self._ledger.phase = "embed"
        # An embedder can tell its width only from a text.
        return Texts([embedder(texts or ["."], self._ledger)[: len(texts)] for embedder in self._settings.embedders])

    def _gold(self, evaluation: Evaluation | None) -> list[tuple[str, Target]]:
        """The labelled texts that teach, with their labels: each once, and none that is in the sample."""
        inputs = self._classifier.codebook.inputs
        pairs = {fold(text): (text, target_of(row)) for row in self._labelled if (text := inputs.read(row).text)}
        distinct = [pair for key, pair in pairs.items() if key not in self._unseen]
        scored = {fold(inputs.read(row).text) for row in evaluation.rows} if evaluation else set()
        rng = random.Random(self._settings.seed)
        chosen = set(spread_over_labels(strata([label for _, label in distinct]), _LABELLED_ROWS, rng))
        return [pair for place, pair in enumerate(distinct) if place in chosen or fold(pair[0]) in scored]

    def _on_labelled(self, cascade: Cascade, evaluation: Evaluation, out_of_fold: Mapping[str, Floats]) -> Labelled:
        """`out_of_fold` has the scores of the texts that taught the student."""
        texts = [self._classifier.codebook.inputs.read(row).text for row in evaluation.rows]
        by = vectors_by(cascade, self._embed(texts))
        scores = np.array([out_of_fold.get(fold(t), own) for t, own in zip(texts, cascade.scores(by), strict=True)])
        return Labelled(evaluation, cascade.guesses(scores, by), cascade.link.confidence(cascade.probabilities(scores)))

    def _student(self, taught: Taught, pool: Texts) -> Cascade:
        """A cascade that answers nothing locally yet."""
        settings, labels = self._settings, self._classifier.codebook.labels
        probabilities = self._teacher.probabilities([self._pool[place] for place in taught.asked])
        pairs = list(zip(settings.embedders, taught.fitted, pool.blocks, strict=True))
        return Cascade(
            teacher=self._stages.teacher,
            labels=labels,
            link=self._teacher.link,
            scorers=tuple(LocalScores(embedder, linear) for embedder, linear, _ in pairs),
            familiarity=tuple(familiarity(embedder, block, settings.seed) for embedder, _, block in pairs),
            temperature=best_temperature(taught.out_of_fold[: len(taught.asked)], probabilities, self._teacher.link),
            least_margins=np.full(len(labels), NEVER),
            agreement=settings.agreement,
            local_share=0.0,
            precision=self._classifier.precision,
            review_below=None,
            unvouched=(),
            remembered={},
        )

    def _certified(self, student: Cascade, taught: Taught, pool: Texts) -> tuple[Cascade, Guesses, np.ndarray]:
        """With the student's and the teacher's answers to the sample."""
        self._ledger.phase = "certify"
        sample = self._teacher.ask(self._sample)
        if len(sample) < max(rows_needed(student.agreement), _MOSTLY_FAILED * len(self._sample)):
            raise Refusal(f"only {len(sample)} rows of the certificate's sample got an answer" + self._first_failure())
        by = vectors_by(student, self._embed([each.row.text for each in sample]))
        guesses, teachers = student.guesses(student.scores(by), by), self._teacher.labels(sample)
        margins = np.full(len(student.labels), certified_margin(guesses, teachers, student.agreement))
        share_before = guesses.are_local(margins).mean()
        learnt = student.guesses(taught.out_of_fold[: len(taught.asked)], vectors_by(student, pool.take(taught.asked)))
        their_labels = self._teacher.labels([self._pool[place] for place in taught.asked])
        margins = sparing_labels(margins, guesses.plus(learnt), np.concatenate([teachers, their_labels]), len(teachers))
        if (share := float(guesses.are_local(margins).mean())) < _LEAST_LOCAL_SHARE:
            raise self._too_little(share, " and keep every label's recall" if share < share_before else "")
        held_out = {each.key for each in sample if each.is_held_out}
        remembered = {key: answer for key, answer in self._teacher.remembered.items() if key not in held_out}
        cascade = replace(student, least_margins=margins, local_share=share, remembered=remembered)
        return cascade, guesses, teachers

    def _review_threshold(
        self, evaluation: Evaluation | None, labels: Sequence[Target | None], confidence: Floats | None
    ) -> float:
        """For these answers to the labelled rows. Raises Refusal if there is none."""
        book, precision, shares = self._classifier.codebook, self._classifier.precision, self._settings.label_shares
        confidence = np.ones(len(labels)) if confidence is None else confidence
        if evaluation and precision:
            threshold = joint_threshold(book, evaluation, labels, confidence, shares, precision)
            if threshold is not None:
                return threshold
        hint = "" if shares or book.multi_label else "; give label_shares"
        raise Refusal(f"the labelled rows cannot vouch for a precision of {precision} with local answers{hint}")

    def _too_little(self, share: float, besides: str = "") -> Refusal:
        promise = f"agree with its teacher on {self._settings.agreement:.1%}"
        return Refusal(f"a student could answer only about {share:.0%} of rows and still {promise}{besides}")

    def _first_failure(self) -> str:
        return next((f" ({why})" for why in self._teacher.failures.values()), "")
