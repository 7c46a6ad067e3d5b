"""`task.train`: pictures with captions that take the place of a task's own training split."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from mmbench.errors import UsageError
from mmbench.storage.hub import snapshot
from mmbench.tasks.captions import CaptionKinds
from mmbench.tasks.retrieval.corpus import Item
from mmbench.tasks.retrieval.manifest import read_manifest
from mmbench.tasks.retrieval.stream import Stream
from mmbench.tasks.shards import find_shards


@dataclass(frozen=True)
class TrainingSet:
    splits: dict[str, list[Item]]  # empty if it is streamed
    kinds: CaptionKinds | None
    stream: Stream | None = None


def read_training_set(place: str, modality: str, skip_faulty: bool) -> TrainingSet:
    """From shards, a manifest, or a hub repository of shards. Its pictures are given the task's name for them."""
    path = Path(place).expanduser()
    shards = find_shards(path)
    if not shards and not os.path.exists(path) and re.fullmatch(r"[\w-]+/[\w-]+(@[\w.-]+)?", place):  # noqa: PTH110
        remedy = "task.train takes a JSON Lines file, WebDataset shards, or a hub repository of them."
        folder = snapshot(place, "dataset", ["*train*.tar", "train/*.tar", "*.tar"], [], remedy)
        shards = next(found for own in ("*train*.tar", "train/*.tar", "*.tar") if (found := list(folder.glob(own))))
    if shards:
        stream = Stream(shards, modality, skip_faulty)
        return TrainingSet({}, stream.kinds, stream)
    if not os.path.isfile(path):  # noqa: PTH113
        raise UsageError(f"task.train={place} is no file, and names no .tar shards.")
    corpus = read_manifest(path.resolve(), unsplit="train")
    if corpus.kinds[column := next(iter(corpus.kinds))] != "image" or "train" not in corpus.splits:
        raise UsageError(f"task.train={place} should have a column of pictures, and rows whose split is train.")

    def renamed(item: Item) -> Item:
        # Its ids are its own: a 7 here is not the task's 7.
        sources, faults = ({modality: own[column]} if column in own else {} for own in (item.sources, item.faults))
        lacking = {} if sources or faults else {modality: "no file"}
        return replace(item, id=f"train/{item.id}", sources=sources, faults=faults | lacking)  # type: ignore[arg-type]

    splits = {split: list(map(renamed, items)) for split, items in corpus.splits.items()}
    return TrainingSet(splits, corpus.caption_kinds.get("train"))
