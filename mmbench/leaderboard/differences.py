"""The difference between two methods on the same test examples, and how sure it is."""

import math
from collections.abc import Sequence
from functools import cached_property

from mmbench.leaderboard.reducers import PERCENT, WEIGHTED
from mmbench.leaderboard.resampling import RESAMPLES
from mmbench.leaderboard.statistics import (
    FEW_CLUSTERS,
    LEVEL,
    Sample,
    Summary,
    Term,
    deviation,
    half_width,
    seed_term,
    variance_of,
    wilson,
)

MOST_SEEDS = 100  # a difference that needs more is one that seeds cannot settle
_SMALLEST_P = 1e-16


class Difference:
    """`first` minus `second`. They are paired by example, and by seed wherever they have enough seeds in common."""

    def __init__(self, first: Sample, second: Sample) -> None:
        random = [sample for sample in (first, second) if not sample.deterministic]
        common = set(first.seeds) & set(second.seeds)
        self.paired = len(random) == 2 and len(common) >= min(2, len(first.seeds), len(second.seeds))
        self.first, self.second = (each.of_seeds(common) if self.paired else each for each in (first, second))
        self._random = [sample for sample in (self.first, self.second) if not sample.deterministic]
        self.count = first.count
        self.mean = _minus(self.first.mean, self.second.mean)

    @property
    def seeds(self) -> list[int]:
        """Those that the values belong to. There are none if both methods are random and share too few."""
        return [] if len(self._random) == 2 and not self.paired else list((self._random or [self.first])[0].seeds)

    @cached_property
    def values(self) -> list[float | None]:
        sides = [s.values[:1] * len(self.seeds) if s.deterministic else s.values for s in (self.first, self.second)]
        return [_minus(*pair) for pair in zip(*sides, strict=True)] if self.seeds else []

    @property
    def obstacle(self) -> str | None:
        """Why there can be no verdict, if there cannot."""
        if self.mean is None:
            return "undefined"
        if self.count < FEW_CLUSTERS:
            return "few examples"
        return "one seed" if any(len(sample.seeds) == 1 for sample in self._random) else None

    def summary(self) -> Summary:
        if self.mean is None:
            return {"mean": None, "std": None, "ci": [None, None], "values": self.values}
        interval: list[float | None] = [None, None]
        if self.count > 1:
            interval = [self.mean - self._half, self.mean + self._half]
            if self.first.reducer in PERCENT:
                interval = [max(-100.0, self.mean - self._half), min(100.0, self.mean + self._half)]
        std = deviation(self.values) if self._random else 0.0
        return {"mean": self.mean, "std": std, "ci": interval, "values": self.values}

    @cached_property
    def p(self) -> float | None:
        """The level at which the interval just reaches zero."""
        if self.obstacle:
            return None
        if self.is_nil:
            return 1.0
        if self._is_constant:
            # All examples agree, so a sign test is all that is left. A bootstrap cannot see beyond its samples.
            return max(2.0 ** (1 - self.count), 1 / (RESAMPLES + 1) if self.first.reducer in WEIGHTED else _SMALLEST_P)
        low, high = math.log(_SMALLEST_P), 0.0
        for _ in range(32):
            middle = (low + high) / 2
            low, high = (low, middle) if self.beyond(math.exp(middle)) else (middle, high)
        return math.exp(high)

    def beyond(self, level: float) -> bool:
        """Whether the p-value is at most this."""
        if self.obstacle or self.is_nil or self._is_constant:
            return self.p is not None and self.p <= level
        return abs(self.mean or 0) >= half_width(self._terms, level)

    @property
    def is_nil(self) -> bool:
        return abs(self.mean or 0) <= self._rounding

    def seeds_needed(self, level: float = LEVEL) -> int | None:
        """How many seeds of each would give a verdict if the difference and its noise stayed as they are."""
        if not self._random or self.obstacle or self.is_nil:
            return None
        now = min(len(sample.seeds) for sample in self._random)
        # Part of the examples' variance is noise of a seed on an example, which more seeds average away.
        alone = [Difference(*(self._only(each, turn) for each in (self.first, self.second))) for turn in range(now)]
        examples = self._terms[-1].variance
        excess = sum(each._terms[-1].variance for each in alone) / now - examples
        noise = min(max(0.0, excess) * now / (now - 1), examples * now)
        for wanted in range(now + 1, MOST_SEEDS + 1):
            terms = [Term(term.variance * (term.freedom + 1) / wanted, wanted - 1) for term in self._terms[:-1]]
            terms.append(Term(examples - noise / now + noise / wanted, self.count - 1))
            if abs(self.mean or 0) >= half_width(terms, level):
                return wanted
        return None

    @staticmethod
    def _only(sample: Sample, turn: int) -> Sample:
        return sample if sample.deterministic else sample.of_seeds([sample.seeds[turn]])

    @cached_property
    def _terms(self) -> list[Term]:
        """Those of the seeds, and last that of the examples."""
        seeds = [seed_term(self.values)] if self.paired else [seed_term(sample.values) for sample in self._random]
        spreads = [a - b for a, b in zip(self.first.spreads, self.second.spreads, strict=True)]
        return [*seeds, Term(variance_of(spreads), self.count - 1)]

    @cached_property
    def _rounding(self) -> float:
        return 1e-12 * max(abs(sample.mean or 0) for sample in (self.first, self.second))

    @cached_property
    def _is_constant(self) -> bool:
        return math.sqrt(sum(term.variance for term in self._terms)) <= self._rounding

    @cached_property
    def _half(self) -> float:
        if self._is_constant and self.first.reducer in PERCENT:
            return wilson(0, self.count)[1]  # the share of other examples that could still go another way
        return half_width(self._terms)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjusted so that the chance of any false verdict among them stays at the level. None makes no comparison."""
    ascending = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for place, (p, index) in enumerate(ascending):
        adjusted[index] = highest = max(highest, min(1.0, p * (len(ascending) - place)))
    return adjusted


def shared_ranks(samples: Sequence[Sample], higher_is_better: bool) -> list[int]:
    """The best shares its rank with all that cannot be told from it. The others are then ranked in the same way.

    Which method comes out best is itself chance, so Holm's correction counts every pair of them.
    """
    sign = 1 if higher_is_better else -1
    left = sorted(range(len(samples)), key=lambda index: -sign * (samples[index].mean or 0))
    ranks, open_pairs = [0] * len(samples), len(samples) * (len(samples) - 1) // 2
    while left:
        leads = {index: Difference(samples[left[0]], samples[index]) for index in left[1:]}
        leads = {index: lead for index, lead in leads.items() if sign * (lead.mean or 0) > 0}
        beaten: set[int] = set()
        while found := [i for i, lead in leads.items() if i not in beaten and lead.beyond(LEVEL / open_pairs)]:
            beaten.update(found)
            open_pairs -= len(found)
        for index in left:
            ranks[index] = len(samples) - len(left) + 1
        left = [index for index in left if index in beaten]
    return ranks


def _minus(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first - second
