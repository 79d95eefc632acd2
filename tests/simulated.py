"""Simulated models, as arrays. They show whether a statistical promise holds, and say nothing about real F1."""

import numpy as np

from labelwright.fitting.arrays import log_softmax
from labelwright.fitting.head import MODEL, Evidence
from labelwright.fitting.training import train_head
from labelwright.tasks.metrics import Confusions


def overconfident(accuracy):
    """Right this often, and as sure when it is wrong."""

    def logs(rng, gold, labels):
        wrong = (gold + rng.integers(1, labels, len(gold))) % labels
        votes = np.where(rng.random(len(gold)) < accuracy, gold, wrong)
        return log_softmax(rng.uniform(8, 20, (len(gold), 1)) * np.eye(labels)[votes])

    return logs


def wavering(signal):
    """Its doubts mean something. `signal` is one number, or one for each label."""

    def logs(rng, gold, labels):
        return log_softmax(3 * (signal * np.eye(labels)[gold] + rng.normal(size=(len(gold), labels))))

    return logs


def evidence(rng, model, gold, labels, words=0.0, bare=False):
    """`words` is how much the rows' own words tell, for each label. With `bare`, the model gives only its vote."""
    logs = model(rng, gold, labels)
    votes = logs.argmax(1)
    own = 0.1 * (words * np.eye(labels)[gold] + rng.normal(size=logs.shape))
    return Evidence({MODEL: np.eye(labels)[votes] if bare else logs, "words": own}, votes)


def trained(given, gold, shares):
    weights = (shares[gold] / np.bincount(gold)[gold])[None]

    def weighted_f1(codes):
        return Confusions(list(map(str, gold)), list(map(str, codes))).metric("weighted_f1", weights)[0]

    return train_head(given, gold, np.log(shares / shares.mean()), weighted_f1, floor=1)


def long_tail(labels, rarest=0.01):
    """Shares that fall off as one over the rank squared, down to `rarest`."""
    falling = 1 / np.arange(1, labels + 1) ** 2 - 1 / labels**2
    return rarest + falling / falling.sum() * (1 - rarest * labels)


def recall(gold, predicted, labels):
    return np.bincount(gold[gold == predicted], minlength=labels) / np.bincount(gold, minlength=labels)
