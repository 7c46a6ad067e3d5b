"""From per-example values to a score.

Some scores are not means. For F1 and correlation each example holds a prediction and a label; for a mean over test
sets, its value and the number of its set. These are computed for many weightings of the examples at once, which is
what a bootstrap needs.
"""

import math
from collections.abc import Sequence

import numpy as np

PERCENT = ("rate", "f1", "balanced", "harmonic")
BOUNDS = dict.fromkeys(PERCENT, (0.0, 100.0)) | {"error": (0, math.inf), "pearson": (-1, 1)}
PAIRED = ("f1", "pearson", "balanced", "harmonic")  # these take two values for each example


def higher_is_better(metric: str, reducer: str) -> bool:
    return reducer not in ("error", "median") and "_meanr" not in metric


def reduce_scores(reducer: str, values: np.ndarray) -> float | None:
    """None if the score is undefined, as the correlation of a constant is."""
    score = WEIGHTED[reducer](values, np.ones((1, len(values))))[0] if reducer in WEIGHTED else values.mean()
    return None if math.isnan(score) else float(score)


def stratified(sets: Sequence[np.ndarray]) -> np.ndarray:
    """The values of several test sets, each beside the number of its set."""
    return np.column_stack([np.concatenate(sets), np.repeat(np.arange(len(sets)), [len(each) for each in sets])])


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For weights that are whole numbers."""
    order = values.argsort()
    distinct, starts = np.unique(values[order], return_index=True)
    seen = np.add.reduceat(weights.take(order, axis=1), starts, axis=1).cumsum(axis=1)
    low, high = (distinct[(seen > place // 2).argmax(axis=1)] for place in (seen[:, -1:] - 1, seen[:, -1:]))
    return (low + high) / 2 + (np.nan if np.isnan(distinct[-1]) else 0)


def weighted_balanced(pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean of the sets' means, whatever their sizes."""
    return _set_means(pairs, weights).mean(axis=1)


def weighted_harmonic(pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The harmonic mean of two averages, or 0 if both are: of the even sets (base), and of the odd ones (novel)."""
    means = _set_means(pairs, weights)
    base, novel = means[:, ::2].mean(axis=1), means[:, 1::2].mean(axis=1)
    return 2 * base * novel / np.maximum(base + novel, 1e-300)


def _set_means(pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    starts = np.unique(pairs[:, 1], return_index=True)[1]
    totals, sizes = (np.add.reduceat(each, starts, axis=1) for each in (weights * pairs[:, 0], weights))
    return totals / np.where(sizes > 0, sizes, np.nan)


def weighted_f1(pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each class's F1 in percent, averaged by its count among the labels, for (R, N) weights of the examples."""
    predicted, true = pairs.T
    classes = np.unique(true)

    def totals(of: np.ndarray, among: np.ndarray) -> np.ndarray:
        order = np.flatnonzero(among)[of[among].argsort()]
        found, starts = np.unique(of[order], return_index=True)
        sums = np.zeros((len(weights), len(classes)))
        sums[:, classes.searchsorted(found)] = np.add.reduceat(weights[:, order], starts, axis=1)
        return sums

    support, claimed = totals(true, np.ones(len(true), dtype=bool)), totals(predicted, np.isin(predicted, classes))
    f1 = 2 * totals(true, predicted == true) / np.maximum(support + claimed, 1)
    return 100 * (f1 * support).sum(axis=1) / support.sum(axis=1)


def weighted_pearson(pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pearson's r for (R, N) weights of the examples. It is NaN where either side does not vary."""
    x, y = (pairs - pairs.mean(axis=0)).T
    mean_x, mean_y, xx, yy, xy = (weights @ np.column_stack([x, y, x * x, y * y, x * y])).T / weights.sum(axis=1)
    variances = np.array([xx - mean_x**2, yy - mean_y**2])
    # Outputs are float32, so a constant may differ between batches in its last digits.
    varies = (variances > np.maximum(1e-12 * np.square(pairs).mean(axis=0)[:, None], 0)).all(axis=0)
    return ((xy - mean_x * mean_y) / np.sqrt(np.where(varies, variances.prod(axis=0), np.nan))).clip(-1, 1)


WEIGHTED = {
    "median": weighted_median,
    "f1": weighted_f1,
    "pearson": weighted_pearson,
    "balanced": weighted_balanced,
    "harmonic": weighted_harmonic,
}
