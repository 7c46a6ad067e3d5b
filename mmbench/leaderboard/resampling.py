"""How a score would move with other test examples.

A spread is a vector whose squares sum to that variance. Spreads over the same examples subtract, which gives the
variance of a paired difference.
"""

import functools

import numpy as np

from mmbench.leaderboard.reducers import WEIGHTED

RESAMPLES = 400
_WEIGHTS_AT_ONCE = 1 << 22


def over_seeds(reducer: str, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The score of all seeds together, for each weighting. Accuracies are averaged before any harmonic mean."""
    seeds = [scores.mean(axis=0)] if reducer in ("balanced", "harmonic") else scores
    return np.mean([WEIGHTED[reducer](seed, weights) for seed in seeds], axis=0)


def spread(reducer: str, scores: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """For (seeds, examples) scores in at least two clusters, numbered from 0."""
    count = int(cluster.max()) + 1
    if reducer not in WEIGHTED:
        # With clusters of one, the variance is var / N.
        per_example = scores.mean(axis=0)
        residuals = np.bincount(cluster, weights=per_example - per_example.mean())
        return residuals * np.sqrt(count / (count - 1)) / len(per_example)
    draws, step = _draws(count), max(1, _WEIGHTS_AT_ONCE // len(cluster))
    blocks = (draws[start : start + step].take(cluster, axis=1).astype(float) for start in range(0, RESAMPLES, step))
    resampled = np.concatenate([over_seeds(reducer, scores, weights) for weights in blocks])
    defined = ~np.isnan(resampled)
    # Resampling few clusters understates the variance of what behaves like a mean by this factor.
    factor = 1 if reducer == "median" else count / (count - 1)
    return np.where(defined, resampled - resampled[defined].mean(), 0) * np.sqrt(factor / max(1, defined.sum() - 1))


@functools.lru_cache(maxsize=4)
def _draws(count: int) -> np.ndarray:
    """How often each cluster is drawn in each bootstrap sample. Every method and seed meets the same samples."""
    rng = np.random.default_rng(0)
    drawn = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    return np.array([row.astype(np.uint8) for row in drawn])
