"""A training set that is read from its shards in every epoch. Only eight bytes a sample stay in memory."""

import json
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from pathlib import Path

import numpy as np

from mmbench.console import progress
from mmbench.errors import UsageError, some_of
from mmbench.media.sources import MediaError, Source
from mmbench.storage.atomic import build_folder_once
from mmbench.storage.hashing import digest, file_digests, marks_of
from mmbench.storage.locations import cache_folder
from mmbench.tasks.captions import CaptionKinds, joined, mismatch
from mmbench.tasks.retrieval.corpus import Item
from mmbench.tasks.shards import read_shard

_BUFFER_BYTES, _MOST_BUFFERED = 1 << 30, 10_000


@dataclass(frozen=True)
class _Index:
    """What one pass over a shard found. It is kept in the cache under the shard's hash."""

    kinds: CaptionKinds | None
    sizes: list[int]  # the different numbers of captions that its samples have
    faults: dict[str, str]  # by key
    marks: np.ndarray  # of the usable samples' pictures


class Stream:
    def __init__(self, shards: Sequence[Path], modality: str, skip_faulty: bool) -> None:
        contents = file_digests(shards)
        # In the order of their hashes, so that renaming a shard changes nothing.
        self._shards, self._modality = sorted(shards, key=contents.__getitem__), modality
        if len(set(contents.values())) < len(shards):
            raise UsageError("Some training shards are copies of each other. Keep one of each.")
        self.fingerprint = digest(sorted(contents.values()))
        self._indexes = dict(zip(self._shards, _indexed(self._shards, contents), strict=True))
        self.faults = [f"{p.name}/{key}: {why}" for p, i in self._indexes.items() for key, why in i.faults.items()]
        if self.faults and not skip_faulty:
            listing = some_of(self.faults, separator="\n  ")
            raise UsageError(
                f"{len(self.faults):,} training samples cannot be used:\n  {listing}\n"
                "Repair them, or leave them out with --set task.missing=skip."
            )
        filled = {path: index for path, index in self._indexes.items() if len(index.marks)}
        if not filled:
            raise UsageError(f"There is no usable sample in {some_of((path.name for path in shards), 5)}.")
        first = next(iter(filled.values())).kinds
        for path, index in filled.items():
            if problem := mismatch(first, index.kinds):
                raise UsageError(f"The shard {path} differs from the others: {problem}.")
        self.kinds = reduce(joined, (index.kinds for index in filled.values()))
        self.sizes = {size for index in filled.values() for size in index.sizes}
        self.marks = np.concatenate([index.marks for index in filled.values()])
        self.count = len(self.marks)
        self._held_out: Collection[str] = ()

    def hold_out(self, count: int) -> list[Item]:
        """Take the first samples out of the stream. Copies of their pictures go too, since they would be a leak."""
        items = self.first(count)
        self._held_out = {item.sources[self._modality].digest for item in items}
        self.count -= int(np.isin(self.marks, marks_of(self._held_out)).sum())
        return items

    def first(self, count: int) -> list[Item]:
        """The first samples, as ordinary files in the cache."""
        name = f"stream-{digest(self.fingerprint, len(self._held_out), count)[:16]}"
        folder = build_folder_once(cache_folder("datasets") / name, partial(self._unpack, count))
        return [
            Item(name, tuple(captions), {self._modality: Source("image", path=folder / file, digest=content)})
            for name, captions, file, content in json.loads((folder / "items.json").read_bytes())
        ]

    def shuffled(self, seed: int) -> Iterator[Item]:
        """Every sample once: the shards in a random order, mixed through a buffer of at most 1 GiB."""
        import datasets

        each = sum(path.stat().st_size for path in self._shards) // len(self.marks)
        faults = [list(self._indexes[path].faults) for path in self._shards]
        arguments = {"shards": list(map(str, self._shards)), "faults": faults, "held_out": frozenset(self._held_out)}
        rows = datasets.IterableDataset.from_generator(_rows, gen_kwargs=arguments)
        for row in rows.shuffle(seed, buffer_size=max(100, min(_MOST_BUFFERED, _BUFFER_BYTES // each))):
            source = Source("image", path=Path(row["path"]), digest=row["digest"], data=row["data"])
            yield Item(_sample_id(row["key"], source.digest), tuple(row["captions"]), {self._modality: source})

    def _unpack(self, count: int, folder: Path) -> None:
        rows = _rows(self._shards, [self._indexes[path].faults for path in self._shards], self._held_out)
        listing = []
        for number, row in enumerate(islice(rows, count)):
            (folder / (file := f"{number}{Path(row['path']).suffix}")).write_bytes(row["data"])
            listing.append([_sample_id(row["key"], row["digest"]), row["captions"], file, row["digest"]])
        (folder / "items.json").write_text(json.dumps(listing))


def _sample_id(key: str, content: str) -> str:
    """Keys may repeat from shard to shard."""
    return f"{key}@{content[:12]}"


def _rows(shards: Sequence[str | Path], faults: Sequence[Collection[str]], held_out: Collection[str]) -> Iterator[dict]:
    for shard, faulty in zip(shards, map(set, faults), strict=True):
        for sample in read_shard(Path(shard)):
            if sample.key not in faulty and (picture := sample.picture).digest not in held_out:
                place = {"key": sample.key, "path": str(picture.path), "digest": picture.digest}
                yield {**place, "data": picture.data, "captions": sample.captions()[0]}


def _indexed(shards: Sequence[Path], contents: dict[Path, str]) -> list[_Index]:
    def index(path: Path) -> _Index:
        folder = build_folder_once(cache_folder("datasets") / f"shard-1-{contents[path]}", partial(_inspect, path))
        found = json.loads((folder / "index.json").read_bytes())
        kinds = found["kinds"] and CaptionKinds._make(tuple(x) if isinstance(x, list) else x for x in found["kinds"])
        advance(1)
        return _Index(kinds, found["sizes"], found["faults"], np.load(folder / "marks.npy"))

    with progress("Checking the shards", len(shards), plain=False) as advance, ThreadPoolExecutor(4) as pool:
        return list(pool.map(index, shards))


def _inspect(path: Path, folder: Path) -> None:
    from mmbench.media.image import read_picture

    kinds: CaptionKinds | None = None
    keys, sizes, faults, pictures = set(), set(), {}, list[str]()
    for sample in read_shard(path):
        if sample.key in keys:
            raise UsageError(f"{path}: the files of {sample.key} are not together. Pack it with tar --sort=name.")
        keys.add(sample.key)
        try:
            captions, own = sample.captions()
            read_picture(picture := sample.picture, small=True)
        except UsageError as error:
            faults[sample.key] = (
                error.reason if isinstance(error, MediaError) else str(error).removeprefix(str(path))[2:-1]
            )
            continue
        if not captions:
            faults[sample.key] = "it has no caption in a .json or .txt member"
            continue
        if pictures and (problem := mismatch(kinds, own)):
            raise UsageError(f"{path}, {sample.key}: {problem}.")
        kinds = joined(kinds, own) if pictures else own
        sizes.add(len(captions))
        pictures.append(picture.digest)
    (folder / "index.json").write_text(json.dumps({"kinds": kinds, "sizes": sorted(sizes), "faults": faults}))
    np.save(folder / "marks.npy", marks_of(pictures))
