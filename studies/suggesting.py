"""Choosing the rows to label next. No model is called."""

import random
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dspy
import numpy as np

from ..errors import DataError, InputError, RowError, check_count
from ..fitting.arrays import Floats, Vectors, unit
from ..fitting.choosing import likeliest_of, most_typical_first, unsure_and_diverse
from ..fitting.discriminant import Linear, Totals, fit_discriminant
from ..fitting.diversity import diverse
from ..fitting.links import ONE_LABEL, SEVERAL_LABELS, indicators, link_for
from ..fitting.logistic import fit_logistic, summed_scores
from ..lms.embedders import DEFAULT_MODEL, Embedded, EmbedderLike, NGrams
from ..lms.ledger import Ledger
from ..modules.bulk import RowLike, inputs_of
from ..modules.classifier import Classifier
from ..modules.columns import runner_up
from ..modules.frames import as_examples
from ..modules.gold import LabelReader
from ..modules.memory import text_key
from ..modules.questions.codebook import Codebook
from ..modules.questions.nearest import spoken
from ..optimizers.calibration.material import loaded
from ..tasks.sampling import Reservoir
from ..tasks.sheets import RUNNER_UP, SUGGEST, corrected
from ..tasks.targets import Target, as_cell, members
from .sheet import as_sheet, one_classifier

if TYPE_CHECKING:
    import pandas as pd

ADDED = {"predicted_label": str, "why": str}
_POOL_ROWS, _POOL_FOR_EACH_CHOSEN, _MOST_CHOSEN = 10_000, 4, 5000
_MOST_KNOWN = 4000
_FEW_ROWS, _PART_FOR_FEW = 2, 0.25
"""A label with fewer rows than the first is sought out, with up to this part of the suggestions."""


@dataclass(frozen=True)
class Suggestion:
    given: Mapping[str, Any]
    cells: dict[str, Any]


def suggest(
    classifier: Any,
    rows: Iterable[RowLike],
    n: int = 50,
    *,
    trainset: Sequence[dspy.Example] = (),
    embedder: EmbedderLike = DEFAULT_MODEL,
    seed: int = 0,
) -> "pd.DataFrame":
    """The `n` rows most worth labelling, the most useful first. Fill in `right_label`, and compile on the result.

    Args:
        classifier: A `Classifier`, compiled or not, or just the labels.
        rows: Any number of texts, mappings of inputs, or a DataFrame.
        trainset: Labelled rows that the classifier has not been compiled on yet, or that are not among `rows`.
    """
    if not isinstance(classifier, dspy.Module):
        classifier = Classifier(classifier)
    classifier = one_classifier(classifier, "suggest")
    found = suggestions(classifier, enumerate(inputs_of(classifier, rows)), n, trainset, embedder, seed)
    inputs, cells = ({place: getattr(each, name) for place, each in found.items()} for name in ("given", "cells"))
    return as_sheet(rows, inputs, cells, list(ADDED), SUGGEST)


def suggestions(
    classifier: Classifier,
    rows: Iterable[tuple[int, Mapping[str, Any]]],
    n: int,
    trainset: Sequence[dspy.Example],
    embedder: EmbedderLike,
    seed: int,
) -> dict[int, Suggestion]:
    """By the number that each row came with."""
    if check_count("n", n) > _MOST_CHOSEN:
        raise DataError(f"n may be at most {_MOST_CHOSEN:,}; label those first, and ask again")
    book, known = classifier.codebook, _known(classifier, trainset)
    pool = _pool(classifier, rows, known, max(_POOL_ROWS, _POOL_FOR_EACH_CHOSEN * n), seed)
    if not pool:
        raise DataError("there is no row left to label: all are blank, or labelled already")
    dense = loaded(embedder, warnings.warn)
    embedders, link = [NGrams.for_labels(len(book.labels)), *([dense] if dense else [])], link_for(book.multi_label)
    examples = random.Random(seed).sample(list(known.values()), min(len(known), _MOST_KNOWN))
    described = zip(book.labels, book.definitions, strict=True)
    examples += [(text, label) for label, meaning in described for text in (spoken(label), meaning) if text]
    with Ledger() as ledger:
        unlabelled = Embedded([text for _, _, text in pool], ledger)
        blocks = [unlabelled.by(each) for each in embedders]
        scores = _own_scores(classifier, unlabelled, len(known))
        has_learnt = bool(known) or scores is not None
        if scores is None:
            labelled = [each([text for text, _ in examples], ledger) for each in embedders]
            scores = summed_scores(_fitted(book, labelled, [label for _, label in examples]), blocks)
    guesses = link.guesses(scores, np.ones(len(pool), dtype=bool))
    counts = _counts(classifier, known) if has_learnt else None
    chosen = {}
    for place, why in _choose(unit(blocks[-1] - blocks[-1].mean(0)), scores, guesses.margins, counts, n, seed).items():
        guess = link.target(guesses.labels[place], book.labels)
        second = runner_up(dict(zip(book.labels, scores[place], strict=True)), guess)
        number, given, _ = pool[place]
        chosen[number] = Suggestion(given, {"predicted_label": as_cell(guess), "why": why, RUNNER_UP: second})
    return chosen


def _known(classifier: Classifier, trainset: Sequence[dspy.Example]) -> dict[str, tuple[str, Target]]:
    """The labelled texts that are at hand, by `text_key`."""
    inputs, rows = classifier.codebook.inputs, corrected(as_examples(classifier, trainset))
    pairs: list[tuple[Any, Target]] = list(classifier.nearest.neighbours) if classifier.nearest else []
    pairs += zip(rows, LabelReader(classifier, rows).gold if rows else [], strict=True)
    read = [(inputs.read(given), label) for given, label in pairs]
    return {text_key(row): (row.text, label) for row, label in read}


def _pool(
    classifier: Classifier,
    rows: Iterable[tuple[int, Mapping[str, Any]]],
    known: dict[str, tuple[str, Target]],
    size: int,
    seed: int,
) -> list[tuple[int, Mapping[str, Any], str]]:
    """A random sample of the different rows that have no label. Those whose label the classifier remembers go into
    `known`."""
    inputs, memory = classifier.codebook.inputs, classifier.memory
    remembered = memory.labelled if memory else {}
    tested = memory.trial.answers if memory and memory.trial else {}
    sample = Reservoir[tuple[str, tuple[int, Mapping[str, Any], str]]](size, random.Random(seed))
    for number, given in rows:
        try:
            inputs.check(given)
            row = inputs.read(given)
        except InputError as error:
            raise DataError(f"row {number}: {error}") from None
        except RowError:
            continue
        key = text_key(row)
        if memory and key in remembered and (label := memory.target(remembered[key])) is not None:
            known.setdefault(key, (row.text, label))
        elif key not in known and key not in tested:
            sample.offer((key, (number, given, row.text)))
    return list(dict(sample.shuffled()).values())


def _own_scores(classifier: Classifier, texts: Embedded, known: int) -> Floats | None:
    """From the classifier's own head, where that has learnt from far more rows than are at hand."""
    fit, memory = classifier.calibration, classifier.memory
    if not (fit and fit.local and memory) or 2 * known >= memory.rows:
        return None
    scores = sum(fit.head.weights[name] * each.table(texts) for name, each in fit.local.items())
    return np.asarray(scores + fit.head.offsets + fit.head.shares if classifier.codebook.multi_label else scores)


def _counts(classifier: Classifier, known: Mapping[str, tuple[str, Target]]) -> dict[str, int]:
    memory = classifier.memory
    targets = {key: memory.target(line) for key, line in memory.labelled.items()} if memory else {}
    targets |= {key: label for key, (_, label) in known.items()}
    counts = Counter(label for target in targets.values() for label in members(target))
    return {label: counts[label] for label in classifier.labels}


def _fitted(book: Codebook, blocks: Sequence[Vectors], gold: Sequence[Target]) -> list[Linear]:
    """With one label a row, the very scorers that a head will weigh."""
    if book.multi_label:
        return fit_logistic(blocks, indicators(gold, book.labels).astype(float), SEVERAL_LABELS)
    codes = ONE_LABEL.codes(gold, book.labels)
    return [fit_discriminant(block, codes, Totals.of(block[:0], codes[:0], len(book.labels))) for block in blocks]


def _choose(
    vectors: Vectors, scores: Floats, margins: Floats, counts: Mapping[str, int] | None, n: int, seed: int
) -> dict[int, str]:
    """Places in the pool, each with why it was chosen. `counts` are the labels' rows; None if there are none yet."""
    if counts is None:
        return dict.fromkeys(most_typical_first(vectors, diverse(vectors, n, seed)).tolist(), "typical")
    labels, sizes = list(counts), np.array(list(counts.values()))
    weak = np.argsort(sizes, kind="stable")[: (sizes < _FEW_ROWS).sum()]
    sought = likeliest_of(weak, scores, int(_PART_FOR_FEW * n))
    rest = np.setdiff1d(np.arange(len(vectors)), list(sought))
    unsure = rest[unsure_and_diverse(vectors[rest], margins[rest], n - len(sought), seed)]
    chosen = {place: f"may be {labels[label]}, which has few rows" for place, label in sought.items()}
    return chosen | dict.fromkeys(unsure.tolist(), "unsure")
