"""Fitting a head to a few rows, and choosing by cross-validation how much of it those rows can support."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .arrays import Codes, Flags, Floats, log_softmax, stratified_folds
from .head import MODEL, Evidence, Head

_FOLDS = 5
_MODEL_PENALTY, _LOCAL_PENALTY = 0.05, 0.5
"""On the squared weight of a table of unit spread. Where rows cannot tell them apart, the model counts for more."""
_OFFSET_PENALTY = 0.5
_MIX_PENALTIES = (1.0, 0.25)
_LEAST_GAIN = 1.0
"""In the log loss summed over the rows. Below it, the other tables are not worth making for every row."""
_MOST_MIXED = 200
"""Labels. A mix has a weight for every pair."""
_RARE = 0.5
"""A share, against an even one."""
_MOST_FALSE_ALARMS = 0.75
"""Above this a vote for a label is the model's habit, and no sign of that label."""
_LEAST_SPREAD = 0.1
_LEAST_WEIGHT = 0.02
_LEAST_MODEL_WEIGHT = 0.4
"""A few unlucky rows can make a useful model look useless, and the labels that only it finds would then be lost."""
_FEW_ROWS, _FEW_BESIDE_OTHERS = 4, 10
"""A label has few rows below the first, and below the second if another label has four times as many."""


@dataclass(frozen=True)
class Terms:
    """What a head is made of: these tables, perhaps offsets, and a mix if it has a penalty.

    A mix learns what a model's own mistakes mean, such as that wavering between "good" and "bad" stands for "neutral".
    """

    tables: tuple[str, ...] = (MODEL,)
    has_offsets: bool = False
    mix_penalty: float | None = None


@dataclass(frozen=True)
class Trained:
    """A head fitted to all the rows, and each row's label and probabilities from a fit to the other rows."""

    head: Head
    labels: Codes
    probabilities: Floats


def train_head(
    evidence: Evidence, gold: Codes, shares: Floats, score: Callable[[Codes], float], floor: float
) -> Trained:
    """The head that cross-validates best. If its labels `score` below `floor` and below the model's own, it only sets
    the confidence."""
    terms, folds = _best_terms(evidence, gold)

    def out_of_fold(protected: Flags) -> tuple[Codes, Floats]:
        labels, probabilities = np.empty_like(gold), np.empty_like(evidence.tables[MODEL])
        for rows, head in folds:
            decided = replace(head, shares=shares, protected=protected).decide(evidence.take(rows))
            labels[rows], probabilities[rows] = decided
        return labels, probabilities

    head = replace(fit_head(evidence, gold, terms), shares=shares)
    protected = np.zeros(len(shares), dtype=bool)
    for decided in (out_of_fold(protected)[0], head.decide(evidence)[0]):
        protected = protected | _endangered(gold, evidence.votes, decided, shares)
    if score(out_of_fold(protected)[0]) < min(floor, score(evidence.votes)):
        protected = np.ones(len(shares), dtype=bool)
    return Trained(replace(head, protected=protected), *out_of_fold(protected))


def _best_terms(evidence: Evidence, gold: Codes) -> tuple[Terms, list[tuple[Flags, Head]]]:
    """By out-of-fold log loss: first whether the other tables help, then offsets and a mix."""
    held_out = stratified_folds(gold, _FOLDS)
    has_company = np.bincount(gold)[gold] > 1

    def tried(terms: Terms) -> tuple[float, Terms, list[tuple[Flags, Head]]]:
        folds = [(rows, fit_head(evidence.take(~rows), gold[~rows], terms)) for rows in held_out]
        losses = np.empty(len(gold))
        for rows, head in folds:
            logs = log_softmax(head.scores(evidence.take(rows)) + _row_counts(gold, len(head.offsets)))
            losses[rows] = -logs[np.arange(len(logs)), gold[rows]]
        return float(losses[has_company].sum() if has_company.any() else losses.sum()), terms, folds

    best = tried(Terms())
    if len(evidence.tables) > 1 and (rival := tried(Terms(tuple(evidence.tables))))[0] < best[0] - _LEAST_GAIN:
        best = rival
    penalties = _MIX_PENALTIES if evidence.tables[MODEL].shape[1] <= _MOST_MIXED else ()
    rivals = [tried(Terms(best[1].tables, True, penalty)) for penalty in (None, *penalties)]
    best = min([best, *rivals], key=lambda each: each[0])
    return best[1], best[2]


def _row_counts(gold: Codes, labels: int) -> Floats:
    """Added to the scores while fitting, so that the head itself does not learn which labels had more rows."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.bincount(gold, minlength=labels)))


def _endangered(gold: Codes, votes: Codes, decided: Codes, shares: Floats) -> Flags:
    """The labels that the model finds, and that the head loses or has too few rows to be trusted with."""
    labels = len(shares)

    def count(codes: Codes) -> Floats:
        return np.bincount(codes, minlength=labels).astype(float)

    rows, found, kept = count(gold), count(gold[votes == gold]), count(gold[decided == gold])
    recall = found / np.maximum(rows, 1)
    # Counted as if every label had as many rows, so that a rare label is not blamed for being rare.
    false_alarms = np.bincount(votes, (votes != gold) / rows[gold], labels)
    is_clearly_lost = (kept < 0.7 * found) & (found - kept > 1)
    is_rare = shares < np.log(_RARE)
    is_lost = (is_clearly_lost | (is_rare & (kept < 0.8 * found))) & (recall >= false_alarms)
    is_lost |= is_rare & (kept <= found / 2)
    has_few_rows = (rows < _FEW_ROWS) | ((rows < _FEW_BESIDE_OTHERS) & (4 * rows <= rows.max()))
    return np.asarray(is_lost | (has_few_rows & (false_alarms <= _MOST_FALSE_ALARMS)))


def fit_head(evidence: Evidence, gold: Codes, terms: Terms) -> Head:
    """Penalised maximum likelihood. A label with no rows takes no part, and gets neither offset nor mix."""
    from scipy.optimize import minimize

    rows, labels = np.arange(len(gold)), evidence.tables[MODEL].shape[1]
    known = np.unique(gold)
    tables = np.array([evidence.tables[name] for name in terms.tables])
    tables -= tables.mean(2, keepdims=True)
    spreads = np.maximum(tables.std((1, 2)), 1e-3)
    tables /= spreads[:, None, None]
    base = _row_counts(gold, labels) + (0 if evidence.allowed is None else np.where(evidence.allowed, 0, -np.inf))
    free = known if terms.has_offsets else known[:0]
    mixed = known if terms.mix_penalty else known[:0]
    contrast = _contrast(evidence.tables[MODEL], mixed)
    standings = evidence.tables[MODEL] @ contrast
    usual = standings.mean(0)
    standings -= usual
    penalties = np.concatenate(
        [
            [_MODEL_PENALTY if name == MODEL else _LOCAL_PENALTY for name in terms.tables],
            np.full(len(free), _OFFSET_PENALTY),
            np.full(len(mixed) ** 2, (terms.mix_penalty or 0) * len(mixed)),
        ]
    )

    def unpack(values: Floats) -> tuple[Floats, Floats, Floats]:
        weights, own, pairs = np.split(values, [len(tables), len(tables) + len(free)])
        offsets, mix = np.zeros(labels), np.zeros((len(mixed), labels))
        offsets[free], mix[:, mixed] = own, pairs.reshape(len(mixed), len(mixed))
        return weights, offsets, mix

    def loss(values: Floats) -> tuple[float, Floats]:
        weights, offsets, mix = unpack(values)
        fitted = log_softmax(np.tensordot(weights, tables, 1) + offsets + standings @ mix + base)
        errors = np.exp(fitted)
        errors[rows, gold] -= 1
        slopes = [np.tensordot(tables, errors), errors.sum(0)[free], standings.T @ errors[:, mixed]]
        penalised = -fitted[rows, gold].sum() + penalties @ values**2 / 2
        return penalised, np.concatenate(slopes, None) + penalties * values

    least = [_LEAST_MODEL_WEIGHT if name == MODEL else 0.0 for name in terms.tables]
    start = np.concatenate([least, np.zeros(len(penalties) - len(least))])
    bounds = [(each, None) for each in least] + [(None, None)] * (len(penalties) - len(least))
    # TNC does no linear algebra of its own. L-BFGS-B's threads compete with numpy's and take three times as long.
    found = minimize(loss, start, jac=True, method="TNC", bounds=bounds, options={"ftol": 1e-4})
    weights, offsets, mix = unpack(found.x)
    return Head(
        weights={
            name: float(weight / spread)
            for name, weight, spread in zip(terms.tables, weights, spreads, strict=True)
            if name == MODEL or weight >= _LEAST_WEIGHT
        },
        offsets=offsets - usual @ mix,
        shares=np.zeros(labels),
        protected=np.zeros(labels, dtype=bool),
        unlearnt=np.bincount(gold, minlength=labels) == 0,
        mix=(contrast @ mix).astype(np.float32).astype(float) if len(mixed) else None,  # as a file holds it
    )


def _contrast(table: Floats, mixed: Codes) -> Floats:
    """Turns the model's table into how each mixed label stands against the others, in units of its usual spread."""
    is_own = np.arange(table.shape[1])[:, None] == mixed
    contrast = is_own - is_own.any(1, keepdims=True) / max(len(mixed), 1)
    spread = np.sqrt((table @ contrast).var(0).sum() / max(len(mixed), 1))
    return np.asarray(contrast / max(spread, _LEAST_SPREAD))
