"""F1 and accuracy over all rows together. A prediction of None is wrong, and is no label of its own."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from .labels import fold, short_list, tidy_label
from .targets import Target, is_right, members

if TYPE_CHECKING:
    import pandas as pd

METRICS = ("weighted_f1", "macro_f1", "micro_f1", "accuracy")
INVALID = "(invalid)"

Floats = NDArray[np.float64]


def shares_of(labels: Sequence[str], label_shares: Mapping[str, float]) -> Floats:
    """The given share of each label, however it is spelled; 0 where none is given."""
    shares = {fold(tidy_label(label)): share for label, share in label_shares.items()}
    return np.array([shares.get(fold(label), 0.0) for label in labels], dtype=float)


def row_weights(gold: Sequence[Target], label_shares: Mapping[str, float] | None) -> Floats:
    """Weights under which the rows' labels have the given shares; all 1 without shares."""
    if label_shares is None:
        return np.ones(len(gold))
    shares = {fold(tidy_label(label)): share for label, share in label_shares.items()}
    names = [label for label in gold if isinstance(label, str)]
    if len(names) < len(gold):
        raise DataError("label_shares is for rows with one label each; with several, give a fair sample of rows")
    counts = Counter(names)
    if missing := [label for label in counts if fold(label) not in shares]:
        raise DataError(f"label_shares has no share for: {short_list(missing)}")
    if not all(isinstance(share, int | float) and 0 <= share < math.inf for share in shares.values()):
        raise DataError(f"label_shares must be numbers of 0 or more, got {short_list(label_shares.values())}")
    each = {label: shares[fold(label)] / count for label, count in counts.items()}
    weights = np.array([each[label] for label in names])
    if not weights.sum():
        raise DataError("label_shares gives every label in the rows a share of 0")
    return np.asarray(weights * len(gold) / weights.sum())


class Confusions:
    """Gold and predicted labels, ready to be scored under any number of row weightings at once."""

    def __init__(self, gold: Sequence[Target], predicted: Sequence[Target | None]) -> None:
        if len(gold) != len(predicted) or not len(gold):
            raise DataError(f"need equally many gold and predicted labels, got {len(gold)} and {len(predicted)}")
        wanted, given = (
            [(row, label) for row, target in enumerate(targets) for label in members(target)]
            for targets in (gold, predicted)
        )
        self.labels = sorted({label for _, label in wanted + given})
        codes = {label: code for code, label in enumerate(self.labels)}
        self._pairs = [
            np.array([(row, codes[label]) for row, label in pairs], dtype=int).reshape(-1, 2).T
            for pairs in (sorted(set(wanted) & set(given)), wanted, given)
        ]
        self._is_right = np.array(list(map(is_right, gold, predicted)))

    def totals(self, weights: Floats) -> list[Floats]:
        """Right answers, gold rows and predictions: a row for each row of `weights`, a column for each label."""
        shape = len(weights), len(self.labels)
        offsets = np.arange(len(weights))[:, None] * len(self.labels)
        return [
            np.bincount((offsets + codes).ravel(), weights[:, rows].ravel(), math.prod(shape))
            .reshape(shape)
            .astype(float)
            for rows, codes in self._pairs
        ]

    def metric(self, name: str, weights: Floats) -> Floats:
        """One value of the metric for each row of `weights`."""
        if name == "accuracy":
            return _ratio(weights.astype(float) @ self._is_right, weights.sum(1))
        right, gold, predicted = self.totals(weights)
        if name == "micro_f1":
            return _ratio(2 * right.sum(1), (gold + predicted).sum(1))
        importance = gold if name == "weighted_f1" else (gold + predicted > 0).astype(float)
        return _ratio((_ratio(2 * right, gold + predicted) * importance).sum(1), importance.sum(1))


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0))


@dataclass(frozen=True)
class Scores:
    """Figures from 0 to 1 for one set of answers. `invalid` counts the answers that were no label.

    With several labels a row, `accuracy` is the share of rows on which all are right.
    """

    gold: list[Target]
    predicted: list[Target | None]
    label_shares: Mapping[str, float] | None = None

    def _metric(self, name: str) -> float:
        weights = row_weights(self.gold, self.label_shares)[None]
        return float(Confusions(self.gold, self.predicted).metric(name, weights)[0])

    @property
    def weighted_f1(self) -> float:
        return self._metric("weighted_f1")

    @property
    def macro_f1(self) -> float:
        return self._metric("macro_f1")

    @property
    def micro_f1(self) -> float:
        return self._metric("micro_f1")

    @property
    def is_multi_label(self) -> bool:
        return not isinstance(self.gold[0], str)

    @property
    def accuracy(self) -> float:
        return self._metric("accuracy")

    @property
    def invalid(self) -> int:
        return self.predicted.count(None)

    @property
    def per_label(self) -> "pd.DataFrame":
        """Precision, recall, F1 and the number of gold rows, by label."""
        import pandas as pd

        confusions, counts = Confusions(self.gold, self.predicted), Counter(chain(*map(members, self.gold)))
        right, gold, predicted = (row[0] for row in confusions.totals(row_weights(self.gold, self.label_shares)[None]))
        columns = {
            "precision": _ratio(right, predicted),
            "recall": _ratio(right, gold),
            "f1": _ratio(2 * right, gold + predicted),
            "rows": [counts[label] for label in confusions.labels],
        }
        return pd.DataFrame(columns, index=pd.Index(confusions.labels, name="label"))

    @property
    def confusion(self) -> "pd.DataFrame":
        """Row counts, gold labels down and predictions across, with a column for invalid answers if there are any."""
        import pandas as pd

        if self.is_multi_label:
            raise DataError("a confusion table needs one label a row; see per_label")
        labels = Confusions(self.gold, self.predicted).labels
        answers = [INVALID if label is None else label for label in self.predicted]
        counts = pd.Series(Counter(zip(self.gold, answers, strict=True))).unstack(fill_value=0)
        counts = counts.reindex(index=labels, columns=[*labels, INVALID] if self.invalid else labels, fill_value=0)
        return counts.rename_axis(index="gold", columns="predicted")

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(weighted_f1={self.weighted_f1:.3f}, macro_f1={self.macro_f1:.3f}, "
            + (f"micro_f1={self.micro_f1:.3f}, " if self.is_multi_label else "")
            + f"accuracy={self.accuracy:.3f}, rows={len(self.gold)}, invalid={self.invalid})"
        )
