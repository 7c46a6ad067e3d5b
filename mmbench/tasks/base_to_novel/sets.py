"""The sets of pictures that a protocol trains and tests on, each with its own classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mmbench.errors import UsageError, some_of
from mmbench.media.probe import probe_files
from mmbench.storage.hashing import digest, file_digests
from mmbench.tasks.base_to_novel.collection import Collection, Picture, shuffled


@dataclass(frozen=True)
class PictureSet:
    """Pictures that are classified among these names only. Labels count from 0 within the set."""

    names: Sequence[str]
    template: str
    pictures: Sequence[Picture]
    trained: Sequence[int] | None = None  # each class's label in training, if all were trained on

    @classmethod
    def of(cls, collection: Collection, split: str, labels: range, trained_keys: Sequence[str]) -> "PictureSet":
        chosen = [
            p._replace(label=p.label - labels.start) for p in collection.splits.get(split, ()) if p.label in labels
        ]
        keys = collection.keys[labels.start : labels.stop]
        # Two of ImageNet's names occur twice, and a hub copy has nothing but names to tell its classes apart.
        known = {key: label for label, key in enumerate(trained_keys)}
        trained = list(range(len(keys))) if keys == trained_keys else [known[key] for key in keys if key in known]
        names = collection.names[labels.start : labels.stop]
        ordered = chosen if split == "train" else shuffled(chosen, "order")
        return cls(names, collection.template, ordered, trained if len(trained) == len(keys) else None)

    def with_pictures(self, pictures: Sequence[Picture]) -> "PictureSet":
        return replace(self, pictures=pictures)

    def fingerprint(self, contents: Mapping[Path, str] | None) -> str:
        """Without `contents`, of the pictures' names and labels alone."""
        rows = sorted((p.id, p.label, contents[p.path] if contents else "") for p in self.pictures)
        return digest(list(self.names), self.template, rows)


def limited(sets: dict[str, PictureSet], limit: int | None) -> dict[str, PictureSet]:
    """`limit` pictures in all, taken from the sets in turn."""
    if limit is None:
        return sets
    if limit < len(sets):
        raise UsageError(f"--limit must be at least {len(sets)}, to leave a picture in each of {', '.join(sets)}.")
    turns = sorted((turn, name) for name, each in sets.items() for turn in range(min(limit, len(each.pictures))))
    taken = [name for _, name in turns[:limit]]
    return {name: each.with_pictures(each.pictures[: taken.count(name)]) for name, each in sets.items()}


def checked_contents(what: str, pictures: Sequence[Picture], decode: bool) -> dict[Path, str]:
    """The hash of each file. Any that are missing, or with `decode` broken, stop the run."""
    paths = [picture.path for picture in pictures]
    faults = {path: "there is no such file" for path in paths if not path.is_file()}
    if decode:
        probes = probe_files("image", [path for path in paths if path not in faults])
        faults |= {path: probe["fault"] for path, probe in probes.items() if "fault" in probe}
    if faults:
        listing = some_of(sorted(f"{path}: {fault}" for path, fault in faults.items()), separator="\n  ")
        raise UsageError(f"{len(faults):,} of {len(paths):,} {what} images are missing or broken:\n  {listing}")
    return file_digests(paths)
