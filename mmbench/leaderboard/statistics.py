"""95% intervals that cover both the seed and the choice of test examples. docs/statistics.md has the formulas."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple, TypedDict

import numpy as np

from mmbench.leaderboard.reducers import BOUNDS, PERCENT, WEIGHTED, reduce_scores
from mmbench.leaderboard.resampling import over_seeds, spread

LEVEL = 0.05
FEW_CLUSTERS = 10  # fewer allow no verdict


class Summary(TypedDict):
    mean: float | None  # unknown if any seed's score is undefined
    std: float | None  # over seeds; unknown if a random method ran once
    ci: list[float | None]
    values: list[float | None]  # one for each seed


class Term(NamedTuple):
    variance: float
    freedom: int


@dataclass(frozen=True, eq=False)
class Sample:
    """One metric of one method. Examples that share a cluster are not independent."""

    reducer: str
    scores: np.ndarray  # (seeds, examples), and a last axis for reducers that take pairs
    clusters: np.ndarray  # numbered from 0
    seeds: Sequence[int]
    deterministic: bool = False

    def of_seeds(self, seeds: Collection[int]) -> Sample:
        if len(kept := [index for index, seed in enumerate(self.seeds) if seed in seeds]) == len(self.seeds):
            return self
        return replace(self, scores=self.scores[kept], seeds=[self.seeds[index] for index in kept])

    @cached_property
    def values(self) -> list[float | None]:
        return [reduce_scores(self.reducer, row) for row in self.scores]

    @cached_property
    def mean(self) -> float | None:
        if None in self.values:
            return None
        if self.reducer in WEIGHTED:
            return float(over_seeds(self.reducer, self.scores, np.ones((1, self.scores.shape[1])))[0])
        return float(np.mean(np.array(self.values)))

    @cached_property
    def count(self) -> int:
        """Of independent examples."""
        return int(self.clusters.max()) + 1

    @cached_property
    def spreads(self) -> list[np.ndarray]:
        """A few clusters may score alike by chance, so the spread of their examples alone then counts as a floor."""
        size = len(self.clusters)
        groupings = [self.clusters, *[np.arange(size)] * (self.count < min(size, FEW_CLUSTERS))]
        return [spread(self.reducer, self.scores, cluster) for cluster in groupings]

    def summary(self) -> Summary:
        if (mean := self.mean) is None:
            return {"mean": None, "std": None, "ci": [None, None], "values": self.values}
        percent = self.reducer in PERCENT
        interval: list[float | None] = [None, None]
        if self.count > 1:
            half = half_width([seed_term(self.values), Term(variance_of(self.spreads), self.count - 1)])
            low, high = BOUNDS.get(self.reducer, (-math.inf, math.inf))
            interval = [max(low, mean - half), min(high, mean + half)]
        # Where every cluster scored alike, that proves no certainty.
        if percent and (mean in (0, 100) or self.count == 1 or half < 1e-9):
            interval = [*wilson(mean / 100, self.count)]
        std = 0.0 if self.deterministic else deviation(self.values)
        return {"mean": mean, "std": std, "ci": interval, "values": self.values}


def deviation(values: Sequence[float | None]) -> float | None:
    return float(np.std(np.array(values), ddof=1)) if len(values) > 1 else None


def seed_term(values: Sequence[float | None]) -> Term:
    return Term((deviation(values) or 0) ** 2 / len(values), len(values) - 1)


def variance_of(spreads: Sequence[np.ndarray]) -> float:
    return max(float(each @ each) for each in spreads)


def half_width(terms: Sequence[Term], level: float = LEVEL) -> float:
    """Cochran and Cox: each term's variance weights its own critical value."""
    from scipy.special import stdtrit  # slow to import, and remembered tables do not need it

    total = sum(term.variance for term in terms)
    weighted = sum(-stdtrit(freedom, level / 2) * variance for variance, freedom in terms if variance > 0)
    return float(weighted / math.sqrt(total)) if total > 0 else 0.0


def wilson(rate: float, count: int) -> tuple[float, float]:
    """In percent."""
    weight = NormalDist().inv_cdf(1 - LEVEL / 2) ** 2 / count
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return 0.0 if rate == 0 else 100 * (centre - half), 100.0 if rate == 1 else 100 * (centre + half)
