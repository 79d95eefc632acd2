"""Finding labelled rows whose label is probably wrong, and labels that seem to be one. No model is called."""

import math
import random
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dspy
import numpy as np

from ..errors import DataError, RowError
from ..fitting.doubts import twin_labels
from ..fitting.links import ONE_LABEL
from ..lms.embedders import DEFAULT_MODEL, EmbedderLike
from ..lms.ledger import Ledger
from ..modules.classifier import Classifier
from ..modules.columns import runner_up
from ..modules.evidence.reading import Reading
from ..modules.frames import as_examples
from ..modules.gold import LabelReader
from ..modules.memory import question_key
from ..optimizers.calibration.learning import learn
from ..optimizers.calibration.material import loaded
from ..optimizers.calibration.suspects import FEWEST_ROWS, Doubt, doubts_about
from ..tasks.sheets import AUDIT, RUNNER_UP
from ..tasks.splits import stratified_order
from ..tasks.targets import Target, as_cell, plain
from .sheet import as_sheet, one_classifier

if TYPE_CHECKING:
    import pandas as pd

ADDED = {"likelier_label": str, "chance_wrong": float}
_AT_ONCE = 3000
"""More rows are audited in random parts of this size, so that time and memory grow only in step with them."""


@dataclass(frozen=True)
class Findings:
    """`cells` are by a row's place, the most doubtful first."""

    cells: dict[int, dict[str, Any]]
    gold: list[Target]
    same_labels: list[tuple[str, str]]


def audit(
    classifier: Classifier, trainset: Sequence[dspy.Example], *, embedder: EmbedderLike = DEFAULT_MODEL
) -> "pd.DataFrame":
    """The rows for which another label is likelier, the most doubtful first. Fill in `right_label` where theirs is
    wrong, and compile on the training rows and the result together.

    `.attrs["same_labels"]` lists the pairs of labels that seem to be one.
    """
    rows = as_examples(one_classifier(classifier, "audit"), trainset)
    found = findings(classifier, rows, embedder)
    inputs = {place: {**rows[place].inputs(), "label": plain(found.gold[place])} for place in found.cells}
    frame = as_sheet(trainset if len(trainset) == len(rows) else rows, inputs, found.cells, list(ADDED), AUDIT)
    frame.attrs["same_labels"] = found.same_labels
    return frame


def findings(classifier: Classifier, rows: Sequence[dspy.Example], embedder: EmbedderLike) -> Findings:
    book, reader, texts = classifier.codebook, LabelReader(classifier, rows), {}
    for place, row in enumerate(rows):
        with suppress(RowError):
            read = book.inputs.read(row)
            if read.options is not None:
                raise DataError("multiple-choice rows cannot be audited: a letter means something else in every row")
            texts[place] = read.text
    if len(texts) < FEWEST_ROWS:
        raise DataError(f"an audit takes at least {FEWEST_ROWS} rows, and there are {len(texts)}")
    places, parts = list(texts), math.ceil(len(texts) / _AT_ONCE)
    order = [places[each] for each in stratified_order([reader.strata[place] for place in places], random.Random(0))]
    dense, doubts = loaded(embedder, warnings.warn), dict[int, Doubt]()
    with Ledger() as ledger:
        for part in (sorted(order[start::parts]) for start in range(parts)):
            learnt = learn(dense, {place: texts[place] for place in part}, reader.gold, part, book, ledger)
            doubts |= doubts_about(
                book, reader.gold, learnt, _remembered(classifier, {place: rows[place] for place in part}, ledger)
            )
    cells = {
        place: {
            "likelier_label": as_cell(each.likelier),
            "chance_wrong": round(each.wrong, 4),
            RUNNER_UP: runner_up(dict(zip(book.labels, each.probabilities, strict=True)), each.likelier),
        }
        for place, each in sorted(doubts.items(), key=lambda item: -item[1].wrong)
        if each.likelier != reader.gold[place]
    }
    return Findings(cells, reader.gold, [] if book.multi_label else _same_labels(book.labels, reader.gold, doubts))


def _remembered(classifier: Classifier, rows: Mapping[int, dspy.Example], ledger: Ledger) -> dict[int, Reading]:
    """The model's answers from the classifier's last compile."""
    memory = classifier.memory
    if not (memory and memory.answers and classifier.compiled_for):
        return {}
    stages = classifier.stages(classifier.compiled_for)
    found = {place: memory.answer(question_key(stages, dict(row.inputs()), ledger)) for place, row in rows.items()}
    return {place: each[0] for place, each in found.items() if each}


def _same_labels(labels: Sequence[str], gold: Sequence[Target], doubts: Mapping[int, Doubt]) -> list[tuple[str, str]]:
    chances = np.array([each.probabilities for each in doubts.values()])
    pairs = twin_labels(chances, ONE_LABEL.codes([gold[place] for place in doubts], labels))
    return [(labels[one], labels[other]) for one, other, _ in pairs]
