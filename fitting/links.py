"""How a student's scores become answers: for one label a row, and for several.

Answers are codes: each row's place in the label list or, for several, a 0 or 1 for every label. UNREAD fills either.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from ..tasks.targets import Target, label_set, members
from .arrays import Codes, Flags, Floats, even_folds, log_softmax, sigmoid, stratified_folds
from .certificate import Guesses, SetGuesses
from .sets import set_confidence

UNREAD = -1


class Link:
    """For one label a row."""

    def probabilities(self, scores: Floats) -> Floats:
        return np.exp(log_softmax(scores))

    def loss(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        """The log loss, and its slope in each score."""
        logs = log_softmax(scores)
        return float(-(targets * logs).sum()), np.exp(logs) - targets

    def confidence(self, probabilities: Floats) -> Floats:
        """In the likeliest answer."""
        return np.asarray(probabilities.max(1))

    def hardened(self, targets: Floats) -> Floats:
        return np.asarray(np.eye(targets.shape[1])[targets.argmax(1)])

    def folds(self, targets: Floats, count: int) -> list[Flags]:
        return stratified_folds(targets.argmax(1), count)

    def guesses(self, scores: Floats, is_familiar: Flags) -> Guesses:
        return Guesses.of(scores, is_familiar)

    def codes(self, targets: Sequence[Target | None], labels: Sequence[str]) -> Codes:
        places: dict[Target | None, int] = {label: place for place, label in enumerate(labels)}
        return np.array([places.get(target, UNREAD) for target in targets], dtype=int)

    def target(self, code: Codes, labels: Sequence[str]) -> Target:
        return labels[int(code)]


class SeveralLabels(Link):
    def probabilities(self, scores: Floats) -> Floats:
        return sigmoid(scores)

    def loss(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        return float((np.logaddexp(0, scores) - targets * scores).sum()), sigmoid(scores) - targets

    def confidence(self, probabilities: Floats) -> Floats:
        return set_confidence(probabilities > 0.5, probabilities)

    def hardened(self, targets: Floats) -> Floats:
        return (targets > 0.5).astype(float)

    def folds(self, targets: Floats, count: int) -> list[Flags]:
        return even_folds(len(targets), count)

    def guesses(self, scores: Floats, is_familiar: Flags) -> Guesses:
        distances = np.where(is_familiar[:, None], np.abs(scores), -1.0)
        return SetGuesses((scores > 0).astype(int), distances.min(1), distances)

    def codes(self, targets: Sequence[Target | None], labels: Sequence[str]) -> Codes:
        codes = indicators(targets, labels).astype(int)
        codes[[target is None for target in targets]] = UNREAD
        return codes

    def target(self, code: Codes, labels: Sequence[str]) -> Target:
        return label_set(compress(labels, code))


ONE_LABEL, SEVERAL_LABELS = Link(), SeveralLabels()


def link_for(multi_label: bool) -> Link:
    return SEVERAL_LABELS if multi_label else ONE_LABEL


def indicators(targets: Sequence[Target | None], labels: Sequence[str]) -> Flags:
    """A row for each target, and a column for each label."""
    places, table = (
        {label: place for place, label in enumerate(labels)},
        np.zeros((len(targets), len(labels)), dtype=bool),
    )
    for row, target in enumerate(targets):
        table[row, [places[label] for label in members(target)]] = True
    return table
