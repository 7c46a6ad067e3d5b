"""95% intervals that cover both the seed and the choice of test examples. docs/statistics.md has the formulas."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy.special import ndtri, stdtrit

_UPPER_QUANTILE = 0.975
_RESAMPLES = 400


class Summary(TypedDict):
    mean: float
    std: float | None  # over seeds; unknown if a random method ran once
    ci: list[float | None]
    values: list[float]  # one for each seed


def reduce_scores(reducer: str, values: np.ndarray) -> float:
    return float(np.median(values) if reducer == "median" else values.mean())


def summarise(reducer: str, scores: np.ndarray, clusters: Sequence[int], deterministic: bool) -> Summary:
    """Summarise (seeds, examples) scores. Examples that share a cluster are not independent."""
    values = [reduce_scores(reducer, row) for row in scores]
    mean = float(np.mean(values))
    std = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0 if deterministic else None
    cluster = np.unique(clusters, return_inverse=True)[1]
    count = int(cluster.max()) + 1
    interval: list[float | None] = [None, None]
    if reducer == "rate" and (mean in (0, 100) or count == 1):
        interval = [*_wilson(mean / 100, count)]
    elif count > 1:
        from_seeds = (std or 0) ** 2 / len(values)
        from_examples = (_median_variance if reducer == "median" else _mean_variance)(scores, cluster, count)
        half = _half_width([(from_seeds, len(values) - 1), (from_examples, count - 1)])
        interval = [max(0, mean - half), min(100, mean + half)] if reducer == "rate" else [mean - half, mean + half]
        if reducer == "rate" and half < 1e-9:  # every cluster scored alike, which proves no certainty
            interval = [*_wilson(mean / 100, count)]
    return {"mean": mean, "std": std, "ci": interval, "values": values}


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


def _wilson(rate: float, count: int) -> tuple[float, float]:
    weight = float(ndtri(_UPPER_QUANTILE)) ** 2 / count
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return 0.0 if rate == 0 else 100 * (centre - half), 100.0 if rate == 1 else 100 * (centre + half)
