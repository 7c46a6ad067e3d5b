"""Looks at the files behind items, and fingerprints them. Both are remembered for each file."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from mmbench.media.probe import probe_files
from mmbench.media.sources import kind_of
from mmbench.storage.hashing import digest, file_digests
from mmbench.tasks.retrieval.corpus import Item


def with_digests(items: Sequence[Item]) -> list[Item]:
    digests = file_digests(source.path for item in items for source in item.sources.values() if source.path)
    return [Item(i.id, i.captions, {k: s.hashed(digests) for k, s in i.sources.items()}, i.faults) for i in items]


def fingerprint(items: Sequence[Item]) -> str:
    """Covers every modality, used or not, so that runs on different ones share a protocol."""
    return digest([(i.id, sorted(i.captions), {k: s.content for k, s in i.sources.items()}) for i in items])


def inspected(items: Sequence[Item], modalities: Collection[str]) -> list[Item]:
    """The items with only `modalities`. A broken file becomes a fault; a video without sound just lacks audio."""
    paths = defaultdict(list)
    for item in items:
        for name, source in item.sources.items():
            if name in modalities and source.path:
                paths[source.kind].append(source.path)
    probes = {kind: probe_files(kind, found) for kind, found in paths.items()}
    result = []
    for item in items:
        sources, faults = {}, {name: fault for name, fault in item.faults.items() if name in modalities}
        for name, source in item.sources.items():
            if name not in modalities:
                continue
            probe = probes[source.kind][source.path] if source.path else {}
            if source.path and "fault" in probe:
                faults[name] = f"cannot decode {source.path.name}: {probe['fault']}"
            elif probe.get("has_sound", True):
                sources[name] = source
            elif source.path and kind_of(source.path.name) != "video":
                faults[name] = f"{source.path.name} has no audio track"
        result.append(Item(item.id, item.captions, sources, faults))
    return result
