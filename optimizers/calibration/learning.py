"""Learning a score for each label from every labelled row's words. It calls no model, so it needs no limit."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...fitting.arrays import Floats
from ...fitting.discriminant import Linear, Totals, fit_discriminant, out_of_fold_scores
from ...fitting.links import indicators
from ...fitting.sets import fit_ridge, likeness_to
from ...lms.embedders import Embedder, NGrams
from ...lms.ledger import Ledger
from ...modules.evidence.local import LocalScores
from ...modules.questions.codebook import Codebook
from ...modules.questions.nearest import spoken
from ...tasks.labels import fold
from ...tasks.splits import spread_over_labels
from ...tasks.targets import Target, strata

_HELD_ROWS = 2000
"""These are kept in memory to measure the scatter within labels. The rest only move the labels' centres."""
_AT_ONCE = 1000

Pairs = list[tuple[str, Target]]


@dataclass(frozen=True)
class Learnt:
    """`out_of_fold` has the scored rows, and others up to 2,000, each from a fit that holds no row with its text."""

    scores: LocalScores
    out_of_fold: Mapping[int, Floats]


def distinct_rows(texts: Mapping[int, str], gold: Sequence[Target]) -> dict[int, int]:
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
    embedder: Embedder | None,
    texts: Mapping[int, str],
    gold: Sequence[Target],
    scored: Sequence[int],
    codebook: Codebook,
    ledger: Ledger,
) -> dict[str, Learnt]:
    """A head's local tables by name, fitted to `texts` by row. The labels' names and definitions count as rows too."""
    standing, names = distinct_rows(texts, gold), strata(gold)
    first = dict.fromkeys(standing[row] for row in scored)
    others = [row for row in dict.fromkeys(standing.values()) if row not in first]
    room = max(0, _HELD_ROWS - len(first))
    held = [
        *first,
        *(others[place] for place in spread_over_labels([names[row] for row in others], room, random.Random(0))),
    ]
    places = {row: place for place, row in enumerate(held)}
    pairs = [(texts[row], gold[row]) for row in held]
    rest = [(texts[row], gold[row]) for row in others if row not in places]
    embedders: dict[str, Embedder] = {"ngrams": NGrams.for_labels(len(codebook.labels))}
    if embedder:
        embedders["embedding"] = embedder
    ledger.phase, learnt = "embed", {}
    for name, each in embedders.items():
        if codebook.multi_label:
            fits = dict(zip([name, f"{name} of names"], _for_several(each, pairs, codebook, ledger), strict=True))
        else:
            fits = {name: _for_one(each, list(pairs), list(rest), codebook, ledger)}
        for table, (linear, scores) in fits.items():
            by_row = {row: scores[places[own]] for row, own in standing.items() if own in places}
            learnt[table] = Learnt(LocalScores(each, linear), by_row)
    return learnt


def _for_several(embedder: Embedder, held: Pairs, codebook: Codebook, ledger: Ledger) -> list[tuple[Linear, Floats]]:
    """From the rows, and from the labels' names alone."""
    book = zip(codebook.labels, codebook.definitions, strict=True)
    names = embedder([f"{spoken(label)} {meaning}".strip() for label, meaning in book], ledger)
    vectors = embedder([text for text, _ in held], ledger)
    has_label = indicators([target for _, target in held], codebook.labels)
    by_name = likeness_to(names, vectors)
    by_rows = fit_ridge(np.vstack([vectors, names]), np.vstack([has_label, np.eye(len(names), dtype=bool)]), len(held))
    return [by_rows, (by_name, by_name.scores(vectors))]


def _for_one(embedder: Embedder, held: Pairs, rest: Pairs, codebook: Codebook, ledger: Ledger) -> tuple[Linear, Floats]:
    codes: dict[Target, int] = {label: code for code, label in enumerate(codebook.labels)}
    count = len(held)
    for label, meaning in zip(codebook.labels, codebook.definitions, strict=True):
        (held if len(held) < 2 * _HELD_ROWS else rest).extend(
            (text, label) for text in (spoken(label), meaning) if text
        )

    def embedded(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        return embedder([text for text, _ in pairs], ledger), np.array([codes[label] for _, label in pairs])

    vectors, labels = embedded(held)
    totals = Totals.of(vectors[:0], labels[:0], len(codes))
    for start in range(0, len(rest), _AT_ONCE):
        ledger.check()
        totals = totals.plus(Totals.of(*embedded(rest[start : start + _AT_ONCE]), len(codes)))
    return fit_discriminant(vectors, labels, totals), out_of_fold_scores(vectors, labels, totals, count)
