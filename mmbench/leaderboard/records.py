"""What is stored: a protocol has entries, an entry has a run for each seed, a run has per-example scores."""

import base64
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from mmbench.storage.hashing import digest

EXTERNAL = "external"  # the tuning of predictions that were made elsewhere

Row = dict[str, Any]
Reducer = Literal["rate", "mean", "error", "median", "f1", "pearson", "balanced", "harmonic"]


@dataclass(frozen=True)
class Examples:
    """Test examples in their stored order. Those with one cluster number share a clip or an image."""

    ids: Sequence[str]
    clusters: Sequence[int]

    @cached_property
    def numbered(self) -> np.ndarray:
        """The clusters, counted from 0."""
        return np.unique(self.clusters, return_inverse=True)[1]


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

    def test_data(self, examples: str) -> Any:
        """The fingerprint of one set of examples: its own, or else that of all the test data."""
        tests = self.identity.get("tests", self.identity)
        return tests.get(examples) or tests.get("test") or tests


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

    @property
    def setup(self) -> str:
        """Equal for the entries of one protocol that differ only in their code. The newest supersedes the others."""
        return digest(self.method, self.conditions, self.changed)


class Listed(NamedTuple):
    """An entry as a database holds it."""

    entry: Entry
    created: str  # an ISO time in UTC
    stamp: str  # changes whenever its runs do
    tags: Sequence[str] = ()


@dataclass(frozen=True)
class Scores:
    """One metric's value for each example.

    A `rate` is a mean of values between 0 and 100, and an `error` a mean for which lower is better. For `f1` and
    `pearson`, each example has a prediction and a label. For `balanced` and `harmonic`, see `reducers.stratified`.
    Values of NaN leave a score blank.
    """

    examples: str  # which of the protocol's example sets
    reducer: Reducer
    values: np.ndarray


@dataclass(frozen=True)
class Run:
    seed: int
    scores: Mapping[str, Scores]
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    # Selection, weights, cost, hardware, package versions and notes.
    details: Mapping[str, Any] = field(default_factory=dict)

    def scores_as(self, other: Run) -> bool:
        return self.scores.keys() == other.scores.keys() and all(
            np.array_equal(own.values, other.scores[name].values, equal_nan=True) for name, own in self.scores.items()
        )


def slug(name: str) -> str:
    """A name as part of a file's."""
    return re.sub(r"[^a-z0-9]+", "-", name.casefold())[:60].strip("-") or "unnamed"


def timestamp(moment: datetime) -> str:
    """Text that sorts as the times do."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")


def starts_key(text: str, key: str) -> bool:
    """Whether a user's text names an entry by the start of its key. Fewer than six digits would match by chance."""
    return len(text) >= 6 and key.startswith(text)


def as_bytes(values: np.ndarray) -> bytes:
    return values.astype("<f8").tobytes()


def from_bytes(content: bytes, width: int) -> np.ndarray:
    values = np.frombuffer(content, "<f8")
    return values if width == 1 else values.reshape(-1, width)


def packed(content: bytes) -> str:
    """Bytes as text for JSON: zlib, then base 64."""
    return base64.b64encode(zlib.compress(content)).decode()


def unpacked(text: str, most: int = 1 << 30) -> bytes:
    """Raises `ValueError` for what `packed` did not write, or what would grow past `most` bytes."""
    reader = zlib.decompressobj()
    try:
        content = reader.decompress(base64.b64decode(text, validate=True), most + 1)
    except zlib.error as error:
        raise ValueError("packed values are damaged") from error
    if len(content) > most or not reader.eof:
        raise ValueError(f"packed values are cut short, or longer than {most:,} bytes")
    return content
