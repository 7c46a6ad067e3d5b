"""The sets of pictures that a protocol trains and tests on, each with its own classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mmbench.errors import UsageError, some_of
from mmbench.media.probe import probe_files
from mmbench.storage.hashing import digest, file_digests
from mmbench.tasks.base_to_novel.collection import Collection, Picture, shuffled

Contents = Sequence[tuple[Path, str]]  # each picture's file and its hash


@dataclass(frozen=True)
class PictureSet:
    """Pictures that are classified among these names only. Labels count from 0 within the set."""

    names: Sequence[str]
    template: str
    pictures: Sequence[Picture]
    trained: Sequence[int] | None = None  # each class's label in training, if all were trained on
    keys: Sequence[str] = ()  # what identifies each class in other data

    @classmethod
    def of(cls, collection: Collection, split: str, labels: range, trained_keys: Sequence[str]) -> PictureSet:
        chosen = [picture for picture in collection.splits.get(split, ()) if picture.label in labels]
        if labels.start:
            chosen = [picture._replace(label=picture.label - labels.start) for picture in chosen]
        keys = collection.keys[labels.start : labels.stop]
        names = collection.names[labels.start : labels.stop]
        ordered = chosen if split == "train" else shuffled(chosen, "order")
        return cls(names, collection.template, ordered, None, keys).after_training_on(trained_keys)

    @property
    def labels(self) -> np.ndarray:
        return np.array([picture.label for picture in self.pictures], dtype=np.int64)

    def after_training_on(self, keys: Sequence[str]) -> PictureSet:
        # Two of ImageNet's names occur twice, and a hub copy has nothing but names to tell its classes apart.
        known = {key: label for label, key in enumerate(keys)}
        trained = list(range(len(keys))) if [*self.keys] == [*keys] else [known[k] for k in self.keys if k in known]
        return replace(self, trained=trained if len(trained) == len(self.keys) else None)

    def with_pictures(self, pictures: Sequence[Picture]) -> PictureSet:
        return replace(self, pictures=pictures)

    def fingerprint(self, contents: Contents | None) -> str:
        """`contents` is from `checked_contents`. Without it, of the pictures' names and labels alone."""
        hashes = [content for _, content in contents] if contents else [""] * len(self.pictures)
        rows = sorted((p.id, p.label, content) for p, content in zip(self.pictures, hashes, strict=True))
        return digest(list(self.names), self.template, rows)


def checked_contents(what: str, pictures: Sequence[Picture], decode: bool) -> Contents:
    """Any that are missing, or with `decode` broken, stop the run."""
    paths = [picture.path for picture in pictures]
    contents, faults = contents_and_faults(paths, decode)
    if faults:
        listing = some_of(sorted(f"{path}: {fault}" for path, fault in faults.items()), separator="\n  ")
        raise UsageError(f"{len(faults):,} of {len(paths):,} {what} images are missing or broken:\n  {listing}")
    return [(path, contents[path]) for path in paths]


def contents_and_faults(paths: Sequence[Path], decode: bool) -> tuple[dict[Path, str], dict[Path, str]]:
    """The hash of each file that is there, and what is wrong with those that cannot be used."""
    try:
        contents, faults = file_digests(paths), {}
    except OSError, ValueError:  # asking first whether each is there would cost as much again
        faults = {path: "there is no such file" for path in paths if not path.is_file()}
        contents = file_digests(path for path in paths if path not in faults)
    probes = probe_files("image", contents) if decode else {}
    return contents, faults | {path: probe["fault"] for path, probe in probes.items() if "fault" in probe}
