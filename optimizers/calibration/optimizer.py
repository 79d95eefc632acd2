"""The arguments and checks of the teleprompters that fit a head."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dspy

from ...errors import DataError, check_count
from ...lms.cost import Tally
from ...lms.embedders import DEFAULT_MODEL, EmbedderLike, embedder_for
from ...modules.classifier import Classifier
from ...modules.decision.gate import check_precision
from ...modules.memory import known_key
from ...modules.programs import clone
from ...tasks.sheets import is_correction
from ...tasks.splits import input_key, spread_over_labels
from ..search.optimizer import Optimizer
from ..search.setup import Setup
from ..search.student import Student

_ASKED, _ASKED_FOR_A_PRECISION, _ASKED_A_LABEL = 400, 1000, 8


class HeadOptimizer(Optimizer):
    """Other arguments are those of `Optimizer`.

    Args:
        precision: The share of right answers wanted among rows that do not need review, such as 0.95. By default the
            student's own. If the rows cannot vouch for it, every row needs review and a warning says why.
        embedder: A Hugging Face model's name, a `dspy.Embedder`, or None.
        asked_per_label: The most rows of a label that the model is asked about. The others still teach the embedder
            and the n-grams. By default 400 rows in all (1,000 with a precision), or 8 a label if that is more.
    """

    remembers_answers = True

    def __init__(
        self,
        *,
        precision: float | None = None,
        embedder: EmbedderLike = DEFAULT_MODEL,
        asked_per_label: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        embedder_for(embedder)
        self.precision, self.embedder = check_precision(precision), embedder
        self.asked_per_label = None if asked_per_label is None else check_count("asked_per_label", asked_per_label)

    def prepare(self, student: dspy.Module) -> dspy.Module:
        student = clone(student)
        classifiers = [each for each in student.predictors() if isinstance(each, Classifier)]
        if len(classifiers) != 1:
            raise DataError(f"{type(self).__name__} needs a student with exactly one Classifier in it")
        self.prepare_classifier(classifiers[0])
        return student

    def prepare_classifier(self, classifier: Classifier) -> None:
        classifier.codebook = replace(classifier.codebook, probabilities=True)
        classifier.calibration = classifier.cascade = None
        classifier.precision = self.precision or classifier.precision

    def rows_to_ask(self, student: Student, rows: range) -> Sequence[int]:
        """A repeated row is one piece of evidence, however often it stands. A correction is none."""
        wanted = [row for row in rows if not is_correction(student.rows[row])] or rows
        distinct = sorted(
            {(input_key(student.rows[row]), student.reader.gold[row]): row for row in wanted[::-1]}.values()
        )
        most = _ASKED_FOR_A_PRECISION if any(each.precision for each in student.classifiers.values()) else _ASKED
        limits = (0, self.asked_per_label) if self.asked_per_label else (most, _ASKED_A_LABEL)
        gold = [student.reader.strata[row] for row in distinct]
        return [distinct[place] for place in spread_over_labels(gold, limits[0], random.Random(self.seed), limits[1])]

    def refusal(self, setup: Setup) -> str | None:
        """A fit is not given up for one that rests on far less."""
        ((place, _),) = setup.student.classifiers.items()
        given, model = setup.given.predictors()[place], setup.student.lms[place].model
        if not given.calibration or model not in (given.compiled_for, *given.same_models):
            return None
        if self.precision not in (None, given.precision) or _are_enough(given, setup.student.rows):
            return None
        return (
            f"the classifier is as it was: these {len(setup.student.rows):,} rows alone would make a worse fit than "
            "the one that it has. Give its earlier labelled rows too, or start from a new Classifier."
        )

    def other_cost(self, setup: Setup) -> Tally:
        embedder, sizes = embedder_for(self.embedder), setup.sizes
        return embedder.bill(2 * sizes.row_bytes).times(sizes.rows + sizes.labels) if embedder else Tally()


def _are_enough(classifier: Classifier, rows: Sequence[dspy.Example]) -> bool:
    """Whether, corrections aside, they are as many as it learnt from, or hold half of those."""
    kept, memory = [row for row in rows if not is_correction(row)], classifier.memory
    if memory is None:
        return bool(kept)
    again = {known_key(classifier.codebook, row) for row in kept} & memory.labelled.keys()
    return len(set(map(input_key, kept))) >= memory.rows or 2 * len(again) >= len(memory.labelled)
