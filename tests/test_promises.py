"""The head's statistical promises, over many simulated draws."""

import numpy as np
import pytest
from simulated import evidence, long_tail, overconfident, recall, trained, wavering

from labelwright.fitting.thresholds import review_threshold, rows_needed

MODELS = {"strong": overconfident(0.95), "weak": overconfident(0.7), "wavering": wavering(2.5)}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("is_balanced", [True, False])
@pytest.mark.parametrize(("labels", "draws"), [(2, 60), (10, 12), (50, 2)])
def test_no_label_is_sacrificed(labels, draws, is_balanced, model):
    """Shares go down to 1%. In every other draw the rows' words tell something, and less for a label with few rows."""
    shares, fresh, kept = long_tail(labels), np.repeat(np.arange(labels), 300), []
    for draw in range(draws):
        rng = np.random.default_rng(draw)
        gold = np.repeat(np.arange(labels), 8 if is_balanced else np.maximum(rng.multinomial(300, shares), 1))
        words = 1.5 * (draw % 2) * np.minimum(1, np.bincount(gold) / 8)
        head = trained(evidence(rng, MODELS[model], gold, labels, words), gold, shares).head
        given = evidence(rng, MODELS[model], fresh, labels, words)
        kept.append(recall(fresh, head.decide(given)[0], labels) / recall(fresh, given.votes, labels))
    assert np.min(kept) > 0.6 and np.mean(kept, axis=0).min() > 0.8 and np.mean(kept) > 0.96


def test_a_label_with_no_rows_keeps_all_its_recall():
    shares, fresh = np.full(5, 0.2), np.full(300, 4)
    for draw in range(20):
        rng, gold = np.random.default_rng(draw), np.repeat(np.arange(4), 8)
        words = np.array([2, 2, 2, 2, 0])
        head = trained(evidence(rng, wavering(1.5), gold, 5, words), gold, shares).head
        given = evidence(rng, wavering(1.5), fresh, 5, words)
        assert (head.decide(given)[0][given.votes == 4] == 4).all()


@pytest.mark.parametrize(
    ("labels", "rows_a_label", "knows_shares", "bare", "least_kept"),
    [(4, 75, True, False, 0.5), (4, 75, True, True, 0.3), (10, 30, True, False, 0.2), (2, 120, False, False, 0.3)],
)
def test_a_precision_holds_on_long_tailed_traffic(labels, rows_a_label, knows_shares, bare, least_kept):
    """The training rows are balanced, and the commonest label is the hardest."""
    traffic, gold = long_tail(labels, 0.02), np.repeat(np.arange(labels), rows_a_label)
    model = wavering((2.5 if labels > 4 else 2) * np.array([0.7, *[1] * (labels - 1)]))
    short, kept = [], []
    for draw in range(100):
        rng = np.random.default_rng(draw)
        fit = trained(evidence(rng, model, gold, labels, 1, bare), gold, traffic if knows_shares else np.ones(labels))
        confidence = fit.probabilities[np.arange(len(gold)), fit.labels]
        threshold = review_threshold(confidence, fit.labels == gold, gold, traffic if knows_shares else None, 0.9)
        fresh = rng.choice(labels, 10_000, p=traffic)
        chosen, chances = fit.head.decide(evidence(rng, model, fresh, labels, 1, bare))
        passes = chances[np.arange(len(fresh)), chosen] >= (threshold or 2)
        short.append((chosen == fresh)[passes].sum() < 0.9 * passes.sum())
        kept.append(passes.mean())
    assert np.mean(short) <= 0.05 and np.mean(kept) > least_kept


def test_the_fewest_rows_that_can_vouch():
    for count in (rows_needed(0.95) - 1, rows_needed(0.95)):
        right, gold = np.ones(count, dtype=bool), np.zeros(count, dtype=int)
        assert review_threshold(np.linspace(0.99, 1, count), right, gold, None, 0.95) == (0.99 if count == 69 else None)


def test_traffic_of_a_label_with_no_rows_counts_as_wrong():
    confidence, right, gold = np.full(200, 0.99), np.ones(200, dtype=bool), np.arange(200) % 2
    assert review_threshold(confidence, right, gold, np.array([0.49, 0.49, 0.02]), 0.9) == 0.99
    assert review_threshold(confidence, right, gold, np.array([0.4, 0.4, 0.2]), 0.9) is None
