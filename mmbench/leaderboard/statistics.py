"""95% intervals that cover both the seed and the choice of test examples. docs/results.md has the formulas."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypedDict

import numpy as np
from scipy.special import ndtri, stdtrit

from mmbench.leaderboard.reducers import WEIGHTED, reduce_scores

FEW_CLUSTERS = 10  # fewer allow no verdict
_UPPER_QUANTILE = 0.975
_RESAMPLES = 400
_WEIGHTS_AT_ONCE = 1 << 22
_PERCENT = ("rate", "f1", "balanced", "harmonic")
_BOUNDS = dict.fromkeys(_PERCENT, (0.0, 100.0)) | {"error": (0, math.inf), "pearson": (-1, 1)}


class Summary(TypedDict):
    mean: float | None  # unknown if any seed's score is undefined
    std: float | None  # over seeds; unknown if a random method ran once
    ci: list[float | None]
    values: list[float | None]  # one for each seed


def summarise(reducer: str, scores: np.ndarray, clusters: Sequence[int], deterministic: bool) -> Summary:
    """Summarise (seeds, examples) scores. Examples that share a cluster are not independent."""
    values = [reduce_scores(reducer, row) for row in scores]
    if len(defined := [value for value in values if value is not None]) < len(values):
        return {"mean": None, "std": None, "ci": [None, None], "values": values}
    mean = float(
        _over_seeds(reducer, scores, np.ones((1, scores.shape[1])))[0] if reducer in WEIGHTED else np.mean(defined)
    )
    std = float(np.std(defined, ddof=1)) if len(values) > 1 else 0.0 if deterministic else None
    cluster = np.unique(clusters, return_inverse=True)[1]
    count = int(cluster.max()) + 1
    percent = reducer in _PERCENT
    interval: list[float | None] = [None, None]
    if percent and (mean in (0, 100) or count == 1):
        interval = [*_wilson(mean / 100, count)]
    elif count > 1:
        from_seeds = (std or 0) ** 2 / len(values)
        from_examples = _example_variance(reducer, scores, cluster)
        half = _half_width([(from_seeds, len(values) - 1), (from_examples, count - 1)])
        low, high = _BOUNDS.get(reducer, (-math.inf, math.inf))
        interval = [max(low, mean - half), min(high, mean + half)]
        if percent and half < 1e-9:  # every cluster scored alike, which proves no certainty
            interval = [*_wilson(mean / 100, count)]
    return {"mean": mean, "std": std, "ci": interval, "values": values}


def summarise_difference(reducer: str, first: np.ndarray, second: np.ndarray, clusters: Sequence[int]) -> Summary:
    """`first` minus `second`, which have the same seeds and examples in the same order."""
    if reducer not in WEIGHTED:
        return summarise("mean", first - second, clusters, deterministic=False)
    pairs = [(reduce_scores(reducer, a), reduce_scores(reducer, b)) for a, b in zip(first, second, strict=True)]
    values = [None if a is None or b is None else a - b for a, b in pairs]
    if len(defined := [value for value in values if value is not None]) < len(values):
        return {"mean": None, "std": None, "ci": [None, None], "values": values}

    def difference(weights: np.ndarray) -> np.ndarray:
        return _over_seeds(reducer, first, weights) - _over_seeds(reducer, second, weights)

    mean, std = (
        float(difference(np.ones((1, first.shape[1])))[0]),
        float(np.std(defined, ddof=1)) if values[1:] else None,
    )
    cluster = np.unique(clusters, return_inverse=True)[1]
    if (count := int(cluster.max()) + 1) == 1:
        return {"mean": mean, "std": std, "ci": [None, None], "values": values}
    from_seeds = (std or 0) ** 2 / len(values), len(values) - 1
    half = _half_width([from_seeds, (_over_clusters(partial(_weighted_variance, difference), cluster), count - 1)])
    return {"mean": mean, "std": std, "ci": [mean - half, mean + half], "values": values}


def _over_seeds(reducer: str, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The score of all seeds together, for each weighting. Accuracies are averaged before any harmonic mean."""
    seeds = [scores.mean(axis=0)] if reducer in ("balanced", "harmonic") else scores
    return np.mean([WEIGHTED[reducer](seed, weights) for seed in seeds], axis=0)


def _example_variance(reducer: str, scores: np.ndarray, cluster: np.ndarray) -> float:
    if reducer in WEIGHTED:
        return _over_clusters(partial(_weighted_variance, partial(_over_seeds, reducer, scores)), cluster)
    return _over_clusters(partial(_median_variance if reducer == "median" else _mean_variance, scores), cluster)


def _over_clusters(variance: Callable[[np.ndarray, int], float], cluster: np.ndarray) -> float:
    """A few clusters may score alike by chance, so they never count for more than their examples would on their own."""
    count, size = int(cluster.max()) + 1, len(cluster)
    return max(variance(cluster, count), variance(np.arange(size), size) if count < min(size, FEW_CLUSTERS) else 0)


def _half_width(terms: Sequence[tuple[float, int]]) -> float:
    """Cochran and Cox: each (variance, degrees of freedom) weights its own critical value."""
    total = sum(variance for variance, _ in terms)
    weighted = sum(variance * stdtrit(freedom, _UPPER_QUANTILE) for variance, freedom in terms if variance > 0)
    return float(weighted / math.sqrt(total)) if total > 0 else 0.0


def _mean_variance(scores: np.ndarray, cluster: np.ndarray, count: int) -> float:
    """The variance of the mean over clusters of any size. With clusters of one it is var / N."""
    per_example = scores.mean(axis=0)
    residuals = np.bincount(cluster, weights=per_example - per_example.mean())
    return float(count / (count - 1) * np.square(residuals).sum() / len(per_example) ** 2)


def _median_variance(scores: np.ndarray, cluster: np.ndarray, count: int) -> float:
    """A bootstrap over clusters. Every seed sees the same resample."""
    rng = np.random.default_rng(0)
    order = scores.argsort(axis=1)
    ascending, cluster_at = np.take_along_axis(scores, order, axis=1), cluster[order]
    medians = []
    for _ in range(_RESAMPLES):
        drawn = np.bincount(rng.integers(count, size=count), minlength=count)[cluster_at].cumsum(axis=1)
        size = drawn[0, -1]
        middle = [(size - 1) // 2, size // 2]
        medians.append(
            sum(row[seen.searchsorted(middle, "right")].sum() for row, seen in zip(ascending, drawn, strict=True))
        )
    return float(np.var(np.array(medians) / (2 * len(scores)), ddof=1))


def _weighted_variance(score: Callable[[np.ndarray], np.ndarray], cluster: np.ndarray, count: int) -> float:
    """A bootstrap over clusters, in which an example weighs as often as its cluster was drawn."""
    rng, means = np.random.default_rng(0), []
    size = max(1, _WEIGHTS_AT_ONCE // len(cluster))
    for start in range(0, _RESAMPLES, size):
        drawn = rng.integers(count, size=(min(size, _RESAMPLES - start), count))
        weights = np.array([np.bincount(row, minlength=count) for row in drawn], dtype=float)[:, cluster]
        means.append(score(weights))
    # Resampling few clusters understates their variance by this factor, which `_mean_variance` also corrects.
    return float(np.nanvar(np.concatenate(means), ddof=1)) * count / (count - 1)


def _wilson(rate: float, count: int) -> tuple[float, float]:
    weight = float(ndtri(_UPPER_QUANTILE)) ** 2 / count
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return 0.0 if rate == 0 else 100 * (centre - half), 100.0 if rate == 1 else 100 * (centre + half)
