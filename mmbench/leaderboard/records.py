"""What is stored: a protocol has entries, an entry has a run for each seed, a run has per-example scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from mmbench.storage.hashing import digest


@dataclass(frozen=True)
class Examples:
    """Test examples in their stored order. Those with one cluster number share a clip or an image."""

    ids: Sequence[str]
    clusters: Sequence[int]


@dataclass(frozen=True)
class Protocol:
    """What must be equal before two results are ranked together."""

    task: str
    family: str
    version: int
    # Everything else that decides the protocol: fingerprints of the test and training data, the budget.
    identity: Mapping[str, Any]
    main_metric: str
    n: int  # test queries
    counts: Mapping[str, int]
    synthetic: bool
    partial: bool
    deviations: Sequence[str]  # from the standard benchmark
    examples: Mapping[str, Examples]
    held_out: Sequence[str] = ()  # training items used for validation, where the data has no such split

    @cached_property
    def key(self) -> str:
        return f"{self.task}-v{self.version}-{digest(self.identity, self.partial)[:12]}"


@dataclass(frozen=True)
class Entry:
    """A method's runs with equal protocol, conditions, options and code."""

    protocol: str
    method: str
    conditions: Mapping[str, Any]
    options: Mapping[str, Any]
    changed: Mapping[str, Any]  # the options that differ from the method's defaults
    source_hash: str
    engine_version: int
    deterministic: bool

    @cached_property
    def key(self) -> str:
        return digest(self.protocol, self.method, self.conditions, self.options, self.source_hash, self.engine_version)


@dataclass(frozen=True)
class Scores:
    """One metric's value for each example.

    A `rate` is a mean of values between 0 and 100, and an `error` a mean for which lower is better. For `f1` and
    `pearson`, each example has a prediction and a label. For `balanced` and `harmonic`, see `reducers.stratified`.
    Values of NaN leave a score blank.
    """

    examples: str  # which of the protocol's example sets
    reducer: Literal["rate", "mean", "error", "median", "f1", "pearson", "balanced", "harmonic"]
    values: np.ndarray


@dataclass(frozen=True)
class Run:
    seed: int
    scores: Mapping[str, Scores]
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    # Selection, weights, cost, hardware, package versions and notes.
    details: Mapping[str, Any] = field(default_factory=dict)
