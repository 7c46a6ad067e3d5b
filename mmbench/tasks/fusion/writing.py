"""Every reader hands its samples to a `Writer`, which checks them and stores them in one form.

A modality becomes a flat file of valid steps, without padding, that later commands map into memory. So a pickle is
opened only once, and a dataset need not fit in memory.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from mmbench.errors import UsageError
from mmbench.tasks.fusion.options import Target

MOST_MODALITIES, MOST_STEPS, MOST_SAMPLES = 64, 16_384, 10_000_000
_CHUNK_VALUES = 1 << 24


class Padded(NamedTuple):
    values: np.ndarray  # (n, T, width), or (n, T, C, H, W); uint8 pictures are later divided by 255
    mask: np.ndarray  # (n, T), True at the steps to keep, wherever they lie

    @classmethod
    def whole(cls, values: np.ndarray) -> Padded:
        return cls(values, np.ones(values.shape[:2], dtype=bool))


@dataclass(frozen=True)
class Chunk:
    split: str  # train, val or test; or "all", to be divided by group
    ids: Sequence[str]
    labels: np.ndarray
    streams: Mapping[str, Padded]
    groups: Sequence[str] | None = None  # samples of one video or trajectory are not independent
    words: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)  # raw text, by modality


@dataclass
class About:
    """What a reader knows of the data as a whole."""

    layout: str
    target: Target
    aligned: bool
    group_name: str = "groups"
    # Of each modality with raw text: whether a step is a word (else a token), and the most tokens.
    texts: dict[str, tuple[bool, int | None]] = field(default_factory=dict)
    deviations: list[str] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)  # by split


def row_slices(count: int, *arrays: Any) -> Iterator[slice]:
    """Runs of rows that are small enough to convert at once."""
    size = max(1, _CHUNK_VALUES // max(1, sum(math.prod(array.shape[1:]) for array in arrays)))
    return (slice(start, min(count, start + size)) for start in range(0, count, size))


class Writer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notes: list[str] = []
        self._formats: dict[str, tuple[tuple[int, ...], str]] = {}
        self._columns: dict[str, list[np.ndarray]] = defaultdict(list)
        self._words: dict[str, list[Sequence[str]]] = defaultdict(list)
        self._non_finite: Counter[str] = Counter()
        self._count = 0

    def add(self, chunk: Chunk) -> None:
        if not (count := len(chunk.ids)):
            return
        self._count += count
        check_size(self._count, len(chunk.streams), max((s.mask.shape[1] for s in chunk.streams.values()), default=0))
        if chunk.labels.dtype.kind == "f" and not (finite := np.isfinite(chunk.labels).reshape(count, -1).all(1)).all():
            raise UsageError(f"The label of {chunk.split} sample {chunk.ids[int(finite.argmin())]} is not a number.")
        contents = [xxhash.xxh3_64() for _ in range(count)]
        for name, stream in sorted(chunk.streams.items()):
            lengths = stream.mask.sum(axis=1)
            steps = self._append(name, chunk.split, stream)
            for content, own in zip(contents, np.split(steps, lengths.cumsum()[:-1]), strict=True):
                content.update(f"{name}{own.shape}".encode() + own.tobytes())
            self._columns[f"lengths/{name}"].append(lengths)
        for name, texts in sorted(chunk.words.items()):
            self._words[name] += texts
            for content, words in zip(contents, texts, strict=True):
                content.update(json.dumps([name, words]).encode())
        for name, column in {
            "splits": np.full(count, chunk.split),
            "ids": np.array(chunk.ids, dtype=str),
            "groups": np.array(chunk.ids if chunk.groups is None else chunk.groups, dtype=str),
            "labels": chunk.labels,
            "contents": np.array([content.intdigest() for content in contents], dtype=np.uint64),
        }.items():
            self._columns[name].append(column)

    def finish(self, about: About) -> None:
        if not self._count:
            raise UsageError("The data has no samples.")
        if len(shapes := {each.shape[1:] for each in self._columns["labels"]}) > 1:
            raise UsageError(f"The labels differ in shape between splits: {' and '.join(map(str, sorted(shapes)))}.")
        if counts := ", ".join(f"{count:,} in {name}" for name, count in self._non_finite.items() if count):
            self.notes.append(f"Non-finite values became 0: {counts}.")
        columns: dict[str, Any] = {name: np.concatenate(parts) for name, parts in self._columns.items()}
        np.savez(self.folder / "samples.npz", **columns)
        (self.folder / "words.json").write_text(json.dumps(self._words))
        summary = {"about": vars(about), "formats": self._formats, "notes": self.notes}
        (self.folder / "about.json").write_text(json.dumps(summary))

    def _append(self, name: str, split: str, stream: Padded) -> np.ndarray:
        values = stream.values
        if values.dtype != np.uint8 or values.ndim == 3:
            with np.errstate(over="ignore"):  # counted just below
                values = values.astype("<f4")
            broken = ~np.isfinite(values)
            self._non_finite[name] += int(broken.sum())
            values[broken] = 0
        found = values.shape[2:], values.dtype.str
        if (expected := self._formats.setdefault(name, found)) != found:
            raise UsageError(
                f"A step of {name} is {found[0]} {np.dtype(found[1])} in the {split} split, "
                f"but {expected[0]} {np.dtype(expected[1])} elsewhere."
            )
        if min(found[0]) < 1 or (len(found[0]) == 3 and min(found[0][1:]) < 2):
            raise UsageError(f"A step of {name} has the shape {found[0]}, which is too small to hold features.")
        steps = np.ascontiguousarray(values[stream.mask])
        with (self.folder / f"{list(self._formats).index(name)}.steps").open("ab") as file:
            file.write(steps.data)
        return steps


def check_size(samples: int, modalities: int, steps: int) -> None:
    sizes = {
        "samples": (samples, MOST_SAMPLES),
        "modalities": (modalities, MOST_MODALITIES),
        "steps": (steps, MOST_STEPS),
    }
    for what, (found, most) in sizes.items():
        if found > most:
            raise UsageError(f"The data has {found:,} {what}, but at most {most:,} can be read.")
