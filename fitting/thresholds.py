"""The confidence above which a wanted precision can be promised."""

import math

import numpy as np

from .arrays import Codes, Flags, Floats

_RISK = 0.03
"""The promise is made at 95% confidence. The rest is room for the shipped head not being the folds' own."""
_MULTIPLES = (1.25, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)


def rows_needed(precision: float) -> int:
    """The fewest rows, all answered rightly, whose lower confidence bound reaches `precision`."""
    return math.ceil(math.log(_RISK) / math.log(precision))


def lower_bound(right: Floats, rows: Floats) -> Floats:
    """Clopper and Pearson's bound on a share. The counts need not be whole."""
    from scipy.special import betaincinv

    return np.where(right > 0, betaincinv(np.maximum(right, 1e-9), np.maximum(rows - right, 0) + 1, _RISK), 0.0)


def review_threshold(
    confidence: Floats, is_right: Flags, gold: Codes, shares: Floats | None, precision: float
) -> float | None:
    """The lowest confidence at which `precision` is shown to hold; None if there is none.

    Thresholds are tested in a fixed order, downwards, until one fails, so trying many adds no risk (Angelopoulos et
    al. 2021, "Learn then Test"). The first is the one that the confidences alone say is likeliest to pass.

    Args:
        confidence: Below 0 for a row that needs review whatever the threshold.
        shares: Each label's share of traffic. Without them the promise has to hold for any traffic, and so for each
            label's rows by themselves.
    """
    order = np.argsort(-confidence, kind="stable")
    confidence, is_right, gold = confidence[order], is_right[order], gold[order]
    cuts = np.flatnonzero((np.diff(confidence, append=-np.inf) < 0) & (confidence >= 0))
    if not len(cuts):
        return None

    def bounds(rightness: Floats) -> Floats:
        return (_weakest_label(rightness, gold) if shares is None else _in_traffic(rightness, gold, shares))[cuts]

    first = int(bounds(np.maximum(confidence, 0)).argmax())
    passing = np.logical_and.accumulate(bounds(is_right.astype(float))[first:] >= precision).sum()
    return float(confidence[cuts[first + passing - 1]]) if passing else None


def more_rows_needed(
    confidence: Floats, is_right: Flags, gold: Codes, shares: Floats | None, precision: float
) -> int | None:
    """About how many more rows it takes to find a threshold, if they go as these did; None if no likely number does."""
    for times in _MULTIPLES:
        rows = np.arange(math.ceil(times * len(gold))) % len(gold)
        rows = np.random.default_rng(0).permutation(len(gold))[rows]
        if review_threshold(confidence[rows], is_right[rows], gold[rows], shares, precision) is not None:
            return len(rows) - len(gold)
    return None


def _weakest_label(rightness: Floats, gold: Codes) -> Floats:
    """After each row, the least of the labels' bounds."""
    least = np.ones(len(gold))
    for label in np.unique(gold):
        is_own = gold == label
        own = lower_bound(rightness[is_own].cumsum(), np.arange(1.0, is_own.sum() + 1))
        least = np.minimum(least, np.concatenate([[0], own])[is_own.cumsum()])
    return least


def _in_traffic(rightness: Floats, gold: Codes, shares: Floats) -> Floats:
    """After each row, the bound for traffic with these shares. Labels with no rows count as always wrong."""
    rows = np.bincount(gold, minlength=len(shares))
    weights = shares[gold] / rows[gold]
    accepted = np.maximum(weights.cumsum(), 1e-12)
    # Unequal weights count as fewer rows. The one wrong row that the bound allows for may be the heaviest of all.
    squares = np.maximum((weights**2).cumsum(), 1e-24)
    worth = np.minimum(accepted**2 / squares, (accepted + weights.max()) ** 2 / (squares + weights.max() ** 2))
    right = worth * (weights * rightness).cumsum() / accepted
    return np.asarray(lower_bound(right, worth) * accepted / (accepted + shares[rows == 0].sum()))
