"""Learning a score for each label from every labelled row's words. It calls no model, so it needs no limit."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...fitting.arrays import Floats
from ...fitting.discriminant import Totals, fit_discriminant, out_of_fold_scores
from ...lms.embedders import Embedder
from ...lms.ledger import Ledger
from ...modules.evidence.local import LocalScores
from ...modules.questions.codebook import Codebook
from ...modules.questions.nearest import spoken
from ...tasks.labels import fold
from ...tasks.splits import spread_over_labels

_HELD_ROWS = 2000
"""These are kept in memory to measure the scatter within labels. The rest only move the labels' centres."""
_AT_ONCE = 1000


@dataclass(frozen=True)
class Learnt:
    """`out_of_fold` has each scored row's scores from a fit that holds neither it nor a row with its text."""

    scores: LocalScores
    out_of_fold: Mapping[int, Floats]


def distinct_rows(texts: Mapping[int, str], gold: Sequence[str]) -> dict[int, int]:
    """For each row, the one that stands for all with its text: the first that has their commonest label."""
    twins = defaultdict(list)
    for row, text in texts.items():
        twins[fold(text)].append(row)
    standing: dict[int, int] = {}
    for rows in twins.values():
        commonest = Counter(gold[row] for row in rows).most_common(1)[0][0]
        standing |= dict.fromkeys(rows, next(row for row in rows if gold[row] == commonest))
    return standing


def learn(
    embedder: Embedder,
    texts: Mapping[int, str],
    gold: Sequence[str],
    scored: Sequence[int],
    codebook: Codebook,
    ledger: Ledger,
) -> Learnt:
    """Fit to all of `texts`, by row. The labels' names and definitions count as rows too."""
    codes = {label: code for code, label in enumerate(codebook.labels)}
    standing = distinct_rows(texts, gold)
    first = {row: place for place, row in enumerate(dict.fromkeys(standing[row] for row in scored))}
    others = [row for row in dict.fromkeys(standing.values()) if row not in first]
    room = max(0, _HELD_ROWS - len(first))
    sampled = {others[place] for place in spread_over_labels([gold[row] for row in others], room, random.Random(0))}
    held = [(texts[row], gold[row]) for row in [*first, *sorted(sampled)]]
    rest = [(texts[row], gold[row]) for row in others if row not in sampled]
    for label, meaning in zip(codebook.labels, codebook.definitions, strict=True):
        (held if len(held) < 2 * _HELD_ROWS else rest).extend(
            (text, label) for text in (spoken(label), meaning) if text
        )

    def embedded(pairs: Sequence[tuple[str, str]]) -> tuple[np.ndarray, np.ndarray]:
        return embedder([text for text, _ in pairs], ledger), np.array([codes[label] for _, label in pairs])

    vectors, labels = embedded(held)
    totals = Totals.of(vectors[:0], labels[:0], len(codes))
    for start in range(0, len(rest), _AT_ONCE):
        ledger.check()
        totals = totals.plus(Totals.of(*embedded(rest[start : start + _AT_ONCE]), len(codes)))
    scores = out_of_fold_scores(vectors, labels, totals, len(first))
    fitted = LocalScores(embedder, fit_discriminant(vectors, labels, totals))
    return Learnt(fitted, {row: scores[first[standing[row]]] for row in scored})
