"""A dataset in the form that `Writer` stored, read from its files only if they have changed."""

import hashlib
import importlib
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.console import note
from mmbench.errors import UsageError
from mmbench.specs import TaskSpec
from mmbench.storage.hashing import build_checked_folder, digest, memoised
from mmbench.storage.locations import cache_folder
from mmbench.tasks.fusion.writing import About, Writer


class Samples:
    """All splits together, with a row for each sample."""

    def __init__(self, folder: Path, sha256: str) -> None:
        self.folder, self.sha256 = folder, sha256
        summary = json.loads((folder / "about.json").read_bytes())
        self.about, self.notes = About(**summary["about"]), summary["notes"]
        self._formats = summary["formats"]
        self.shapes: dict[str, tuple[int, ...]] = {name: tuple(shape) for name, (shape, _) in self._formats.items()}
        self.modalities = sorted({*self.shapes, *self.about.texts})
        with np.load(folder / "samples.npz") as columns:
            self.splits, self.ids, self.groups, self.labels, self.contents = (
                columns[name] for name in ("splits", "ids", "groups", "labels", "contents")
            )
            self._lengths = {name: columns[f"lengths/{name}"] for name in self.shapes}

    @cached_property
    def words(self) -> dict[str, list[list[str]]]:
        return json.loads((self.folder / "words.json").read_bytes())

    def lengths(self, name: str) -> np.ndarray:
        """Each sample's steps. For text without stored features, that is its words."""
        return self._lengths[name] if name in self._lengths else np.array([len(each) for each in self.words[name]])

    def steps(self, name: str) -> np.ndarray:
        """Every sample's valid steps, one after another."""
        path, dtype = self.folder / f"{list(self._formats).index(name)}.steps", np.dtype(self._formats[name][1])
        shape = (int(self._lengths[name].sum()), *self.shapes[name])
        return np.asarray(np.memmap(path, dtype, "r", shape=shape))


def read_samples(spec: TaskSpec, data: Path | None, settings: Mapping[str, Any]) -> Samples:
    record = spec.record
    reader = importlib.import_module(f"mmbench.tasks.fusion.readers.{record.reader}")
    files: dict[str, Path] = {} if data is None else reader.find(data)
    if not files:
        missing = f"{spec.name} is not downloaded for you" if data is None else f"{data} does not hold {spec.name} data"
        raise UsageError(f"{missing}. {record.remedy} Without --data, it is looked for in $MMBENCH_DATA/{spec.name}.")
    sums = memoised("sha256", _sha256, files.values())
    # For several files: the SHA-256 of the listing that `sha256sum` prints for them.
    listing = "".join(f"{sums[path]}  {name}\n" for name, path in sorted(files.items()))
    sha256 = next(iter(sums.values())) if len(files) == 1 else hashlib.sha256(listing.encode()).hexdigest()
    arguments = {**record.reading, **settings}

    def convert(folder: Path) -> None:
        note(f"Reading {data}")
        writer = Writer(folder)
        writer.finish(reader.read(files, writer, **arguments))

    name = f"{spec.name}-v{spec.version}-{digest(record.reader, listing, arguments)[:16]}"
    return Samples(build_checked_folder(cache_folder("datasets") / name, convert), sha256)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
