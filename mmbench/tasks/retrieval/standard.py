"""How a copy of a dataset differs from the published benchmark."""

from collections import Counter
from collections.abc import Mapping, Sequence

from mmbench.media.probe import probe_files
from mmbench.storage.hashing import digest
from mmbench.tasks.retrieval.catalogue import Dataset
from mmbench.tasks.retrieval.corpus import Item
from mmbench.tasks.retrieval.inspection import inspected


def deviations(dataset: Dataset, test: Sequence[Item], queries: int, counts: Mapping[str, int]) -> list[str]:
    standard, found = dataset.standard, []
    if len(test) != standard.items:
        found.append(f"{len(test):,} test items, not {standard.items:,}")
    elif standard.ids and not digest(sorted(item.id for item in test)).startswith(standard.ids):
        found.append("other test items than the published ones")
    elif queries != standard.queries:
        found.append(f"{queries:,} queries, not {standard.queries:,}")
    if broken := sum(bool(item.faults) for item in inspected(test, [dataset.target])):
        found.append(f"{broken:,} test items without usable {dataset.target}")
    offered = counts.get("training items", 0) + counts.get("validation items", 0)
    if standard.train and offered and offered != standard.train:
        found.append(f"{offered:,} items for training and validation, not {standard.train:,}")
    if dataset.classes and counts["classes"] != dataset.classes:
        found.append(f"{counts['classes']:,} classes, not {dataset.classes}")
    if standard.frame_size:
        paths = [source.path for item in test if (source := item.sources.get("video")) and source.path]
        sizes = Counter(tuple(probe["size"]) for probe in probe_files("video", paths).values() if "size" in probe)
        if sizes and (usual := sizes.most_common(1)[0][0]) != standard.frame_size:
            found.append("re-encoded clips: {}x{}, not {}x{}".format(*usual, *standard.frame_size))
    return found
