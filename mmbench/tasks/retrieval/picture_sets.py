"""The pictures that a pipeline is given, in whichever layout the retrieval tasks read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mmbench.console import note
from mmbench.errors import UsageError, some_of
from mmbench.media.sources import MediaError, Source, kind_of
from mmbench.storage.hashing import file_digests
from mmbench.tasks.discovery import MediaIndex, files_below
from mmbench.tasks.retrieval.annotations import is_karpathy, read_annotations, read_text_file
from mmbench.tasks.retrieval.manifest import read_manifest
from mmbench.tasks.splits import SPLITS

if TYPE_CHECKING:
    from PIL import Image


@dataclass(frozen=True)
class Picture:
    id: str
    source: Source | None  # None if its file is absent
    captions: Sequence[str]  # its own, if it has any
    split: str | None = None

    def open(self, box: Sequence[float] = ()) -> Image.Image:
        """The picture in RGB, or only its part within a box of x1, y1, x2, y2."""
        from mmbench.media.image import read_picture

        if self.source is None:
            raise MediaError(Path(self.id), "there is no such file")
        return read_picture(replace(self.source, crop=tuple(map(round, box))))


def list_pictures(place: Path) -> list[Picture]:
    """From a manifest, a Karpathy file, a folder that holds one of those, or a folder of pictures.

    In a folder of pictures, `x.txt` is the caption of `x.jpg`.
    """
    if not place.exists():
        raise UsageError(f"{place} does not exist.")
    if place.is_dir():
        lists = [*place.glob("dataset_*.json"), *place.glob("manifest.csv"), *place.glob("manifest.jsonl")]
        if len(lists) > 1:
            raise UsageError(f"{place} has several lists of pictures. Name one, such as {min(lists)}.")
        place = lists[0] if lists else place
    read = _from_folder if place.is_dir() else _from_karpathy if is_karpathy(place) else _from_manifest
    if not (pictures := list(read(place.resolve()))):
        raise UsageError(f"There is no picture in {place}.")
    return pictures


def with_digests(pictures: Sequence[Picture]) -> list[Picture]:
    contents = file_digests(each.source.path for each in pictures if each.source and each.source.path)
    return [replace(each, source=each.source and each.source.hashed(contents)) for each in pictures]


def _from_folder(folder: Path) -> Iterator[Picture]:
    others = Counter[str]()
    for path in sorted(parent / entry.name for parent, entry in files_below(folder)):
        if any(part.startswith(".") for part in path.relative_to(folder).parts):  # such as a viewer's thumbnails
            continue
        if kind_of(path.name) == "image":
            text = read_text_file(beside) if (beside := path.with_suffix(".txt")).is_file() else ""
            yield Picture(path.relative_to(folder).as_posix(), Source("image", path=path), [text] if text else [])
        elif path.suffix.casefold() not in (".txt", ".jsonl", ".answers"):
            others[path.suffix.casefold() or "without an ending"] += 1
    if others:
        counts = (f"{count:,} {ending}" for ending, count in others.items())
        note(f"These files are not read as pictures: {some_of(counts)}.")


def _from_karpathy(path: Path) -> Iterator[Picture]:
    files = MediaIndex([path.parent], ["image"])
    for split in SPLITS:
        for row in read_annotations("karpathy", path, split):
            found = files.find([row.id, *row.other_names])
            yield Picture(row.id, Source("image", path=found) if found else None, row.captions, split)


def _from_manifest(path: Path) -> Iterator[Picture]:
    corpus = read_manifest(path, unsplit="", captioned=False)
    if corpus.kinds[target := next(iter(corpus.kinds))] != "image":
        raise UsageError(f"{path} lists {corpus.kinds[target]} files, not pictures.")
    for split, items in corpus.splits.items():
        yield from (Picture(item.id, item.sources.get(target), item.captions, split or None) for item in items)
