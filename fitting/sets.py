"""A head for rows that may have several labels: a probability and a threshold for each label."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from .arrays import Flags, Floats, Vectors, as_saved, even_folds, sigmoid
from .discriminant import Linear
from .head import MODEL, Evidence, Head

CHANCES = "chances"
"""The name of the table of the model's log-probabilities. Here its own table is always its votes."""
_FOLDS = 5
_RIDGE = 0.5
"""Against vectors of length 1."""
_WEIGHT_PENALTY, _OFFSET_PENALTY, _OWN_VOTE_PENALTY, _OTHER_VOTE_PENALTY = 0.5, 1.0, 0.5, 4.0
_MOST_MIXED = 200
_FEW_ROWS = 4
_LEAST_RIGHT_VOTES = 0.5
_LEAST_THRESHOLD = 0.1


@dataclass(frozen=True, eq=False)
class SetHead(Head):
    """The scores are those of `Head`, read as each label's log-odds. `shares` are the labels' log-odds beforehand."""

    thresholds: Floats = field(kw_only=True)

    def choose(self, evidence: Evidence) -> tuple[Flags, Floats]:
        """Which labels each row has, and the probability of each."""
        probabilities = sigmoid(self.scores(evidence) + self.shares)
        stands = (evidence.tables[MODEL] > 0) & self.protected
        return (probabilities >= self.thresholds) | stands, probabilities


def set_confidence(chosen: Flags, probabilities: Floats) -> Floats:
    """The chance that a row has exactly these labels, if labels go wrong independently."""
    return np.asarray(np.where(chosen, probabilities, 1 - probabilities).prod(1))


def fit_ridge(vectors: Vectors, has_label: Flags, count: int) -> tuple[Linear, Floats]:
    """Each label against the rest, and the scores of the first `count` rows from the fit that leaves each out."""
    middle, usual = vectors.mean(0), has_label.mean(0)
    centred = vectors - middle
    inverse = np.linalg.inv((centred @ centred.T).astype(float) + 1 + _RIDGE * np.eye(len(vectors)))
    duals = inverse @ (has_label - usual)
    left_out = (has_label - usual - duals / inverse.diagonal()[:, None])[:count]
    weights = as_saved(centred.T @ duals.astype(np.float32))
    return Linear(weights, as_saved(duals.sum(0) - middle @ weights)), left_out


def likeness_to(names: Vectors, vectors: Vectors) -> Linear:
    """How much more like each label's name a text is than these rows are."""
    weights = as_saved(np.ascontiguousarray((names - names.mean(0)).T))
    return Linear(weights, as_saved(-vectors.mean(0) @ weights))


def train_set_head(tables: Mapping[str, Floats], gold: Flags) -> tuple[SetHead, Flags, Floats]:
    """A head fitted to all the rows, and each row's labels and probabilities from a fit to the other rows."""
    evidence, probabilities = Evidence(tables, np.zeros(len(gold), dtype=int)), np.empty(gold.shape)
    for rows in even_folds(len(gold), _FOLDS):
        probabilities[rows] = _fit(evidence.take(~rows), gold[~rows]).choose(evidence.take(rows))[1]
    thresholds, votes = _thresholds(probabilities), tables[MODEL] > 0
    protected = _endangered(gold, votes, probabilities >= thresholds)
    head = replace(_fit(evidence, gold), thresholds=thresholds, protected=protected)
    return head, (probabilities >= thresholds) | (votes & protected), probabilities


def _thresholds(probabilities: Floats) -> Floats:
    """F1 is highest at a threshold of half that F1 (Lipton et al. 2014). A label's own is known only roughly, so its
    threshold lies midway between that and the one for all labels together."""

    def best_f1(table: Floats) -> Floats:
        expected_right = np.cumsum(-np.sort(-table, axis=0), axis=0)
        return np.asarray((2 * expected_right / (np.arange(1, len(table) + 1)[:, None] + table.sum(0))).max(0))

    return np.maximum((best_f1(probabilities) + best_f1(probabilities.reshape(-1, 1))) / 4, _LEAST_THRESHOLD)


def _endangered(gold: Flags, votes: Flags, chosen: Flags) -> Flags:
    """The labels for which the model's vote was mostly right, and that have few rows or that the head would lose."""
    found, kept = (gold & votes).sum(0), (gold & chosen).sum(0)
    is_trusty = found >= _LEAST_RIGHT_VOTES * votes.sum(0)
    return np.asarray(is_trusty & ((gold.sum(0) < _FEW_ROWS) | (kept < 0.7 * found)))


def _fit(evidence: Evidence, gold: Flags) -> SetHead:
    """Penalised logistic regression over every pair of a row and a label. The labels share the tables' weights, which
    is what lets a label with two rows borrow from all the others."""
    from scipy.optimize import minimize

    labels, votes = gold.shape[1], evidence.tables[MODEL]
    tables = np.array(list(evidence.tables.values()))
    middles, spreads = tables.mean((1, 2)), np.maximum(tables.std((1, 2)), 1e-3)
    tables = (tables - middles[:, None, None]) / spreads[:, None, None]
    # Each count is drawn towards the mean, since the rows that a rare label happens to have say little.
    usual = (gold.sum(0) + gold.mean() * len(gold) + 1) / (2 * len(gold) + 2)
    shares = np.log(usual / (1 - usual))
    mixed = labels if labels <= _MOST_MIXED else 0
    of_mix = np.where(np.eye(mixed), _OWN_VOTE_PENALTY, _OTHER_VOTE_PENALTY)
    penalties = np.concatenate(
        [[0.01], np.full(len(tables), _WEIGHT_PENALTY), np.full(labels, _OFFSET_PENALTY), of_mix], None
    )

    def unpack(values: Floats) -> tuple[Floats, Floats, Floats]:
        level, weights, offsets, mix = np.split(values, np.cumsum([1, len(tables), labels]))
        return weights, offsets + level, mix.reshape(mixed, labels)

    def loss(values: Floats) -> tuple[float, Floats]:
        weights, offsets, mix = unpack(values)
        scores = np.tensordot(weights, tables, 1) + offsets + shares + votes[:, :mixed] @ mix
        errors = sigmoid(scores) - gold
        slopes = [errors.sum(), np.tensordot(tables, errors), errors.sum(0), votes[:, :mixed].T @ errors]
        penalised = (np.logaddexp(0, scores) - gold * scores).sum() + penalties @ values**2 / 2
        return penalised, np.concatenate(slopes, None) + penalties * values

    found = minimize(loss, np.zeros(len(penalties)), jac=True, method="L-BFGS-B", options={"maxiter": 200})
    weights, offsets, mix = unpack(found.x)
    return SetHead(
        weights=dict(zip(evidence.tables, (weights / spreads).tolist(), strict=True)),
        offsets=offsets - (weights / spreads) @ middles,
        shares=shares,
        protected=np.zeros(labels, dtype=bool),
        unlearnt=np.asarray(~gold.any(0)),
        mix=mix.astype(np.float32).astype(float) if mixed else None,  # as a file holds it
        thresholds=np.full(labels, 0.5),
    )
