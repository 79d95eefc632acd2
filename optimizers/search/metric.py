"""The figure that a search maximises, whichever way the user gave it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dspy
import numpy as np

from ...errors import DataError, check_choice
from ...tasks.metrics import INVALID, METRICS, Confusions, Floats, row_weights
from ...tasks.targets import Target, plain
from .candidate import Answer

MetricLike = str | Callable[..., Any]


def check_metric(metric: MetricLike) -> MetricLike:
    return metric if callable(metric) else check_choice("metric", metric, METRICS)


class Metric:
    """A name, a function of all gold and predicted labels, or a DSPy per-row metric."""

    def __init__(self, metric: MetricLike, gold: Sequence[Target], label_shares: Mapping[str, float] | None) -> None:
        self._metric, self.label_shares = metric, label_shares
        self.name = metric if isinstance(metric, str) else getattr(metric, "__name__", "custom")
        self.is_builtin = isinstance(metric, str)
        self._is_per_row = callable(metric) and _takes_one_row(metric, gold)
        self.is_slow = not (self.is_builtin or self._is_per_row)
        if self.is_slow and label_shares is not None:
            raise DataError("label_shares cannot be applied to a function of all labels; weight the labels inside it")
        self.weights(gold)

    def weights(self, gold: Sequence[Target]) -> Floats:
        return row_weights(gold, self.label_shares)

    def credit(self, row: dspy.Example, prediction: dspy.Prediction) -> float:
        """A per-row metric's value. An answer that could not be parsed earns nothing."""
        return float(self._metric(row, prediction)) if self._is_per_row and len(prediction) else 0.0  # type: ignore[operator]

    def values(self, gold: Sequence[Target], answers: Sequence[Answer], counts: Floats) -> Floats:
        """The metric for each row of `counts`, which says how many times each answer is counted."""
        predicted = [answer.label for answer in answers]
        if self.is_slow:
            unreadable = INVALID if isinstance(gold[0], str) else [INVALID]
            both = list(map(plain, gold)), [unreadable if label is None else plain(label) for label in predicted]
            picks = (np.repeat(np.arange(len(gold)), row.astype(int)).tolist() for row in counts)
            samples = ([[labels[place] for place in places] for labels in both] for places in picks)
            return np.array([float(self._metric(*sample)) for sample in samples])  # type: ignore[operator]
        try:
            weights = counts * self.weights(gold)
        except DataError:  # a few rows may all have labels whose share is 0
            weights = counts
        if self._is_per_row:
            return np.asarray(weights @ [answer.credit for answer in answers] / np.maximum(weights.sum(1), 1e-12))
        return Confusions(gold, predicted).metric(self.name, weights)


def _takes_one_row(metric: Callable[..., Any], gold: Sequence[Target]) -> bool:
    """Both kinds can take two arguments, but a per-row metric fails at once on lists."""
    if "trace" in inspect.signature(metric).parameters:
        return True
    try:
        float(metric(list(map(plain, gold)), list(map(plain, gold))))
    except (AttributeError, TypeError):
        return True
    return False
