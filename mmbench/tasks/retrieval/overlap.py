"""Whether anything that is tested on was trained on."""

import re
from collections.abc import Iterable, Mapping, Sequence

from mmbench.errors import UsageError, some_of
from mmbench.storage.hashing import digest
from mmbench.tasks.retrieval.corpus import Item


def item_hashes(items: Iterable[Item], target: str, id_space: str | None) -> list[tuple[str, str]]:
    """Each item's id with the hash of its file. A published item is also known by its id, however it was encoded."""
    hashes = []
    for item in items:
        if source := item.sources.get(target):
            hashes.append((item.id, source.digest))
        name = item.id.removeprefix("train/")
        if id_space == "flickr":  # Flickr8k adds a suffix to the photo's number, and Flickr30k does not
            name = name.partition("_")[0]
        if id_space == "coco" and name != (number := name.rpartition("_")[2]):  # its 2017 name, as in grounding
            hashes.append((item.id, digest(id_space, number)))
        # Converted hub copies number their rows, and short numbers are nobody's own.
        if id_space and not re.fullmatch(r"row\d+|\d{1,6}", name):
            hashes.append((item.id, digest(id_space, name)))
    return hashes


def copies_of_training(splits: Mapping[str, Sequence[Item]], target: str) -> list[str]:
    """The test items that equal a training item byte for byte. One file on both sides is a leak, and an error."""
    learned: dict[str, list] = {}
    for item in (*splits.get("train", ()), *splits.get("val", ())):
        if source := item.sources.get(target):
            learned.setdefault(source.digest, []).append(source.path)
    copies = {i.id: s for i in splits["test"] if (s := i.sources.get(target)) and s.digest in learned}
    if leaked := sorted(name for name, s in copies.items() if any(path.samefile(s.path) for path in learned[s.digest])):
        raise UsageError(f"The {target} files of these test items are also trained on: {some_of(leaked)}.")
    return sorted(copies)
