"""Looks at the pictures and boxes of a split, so that bad data stops a run before a model is loaded."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from mmbench.errors import UsageError, some_of
from mmbench.media.probe import probe_files
from mmbench.storage.hashing import file_digests
from mmbench.tasks.grounding.scenes import Scene

# Real annotations stray past the edge by a little, and seldom.
_STRAY_BY, _STRAY_SHARE = 0.1, 0.1


def with_digests(scenes: Sequence[Scene]) -> list[Scene]:
    contents = file_digests(scene.path for scene in scenes if scene.path)
    return [replace(scene, digest=contents[scene.path]) if scene.path else scene for scene in scenes]


def checked(split: str, scenes: Sequence[Scene], skip: bool, note: Callable[[str], None]) -> list[Scene]:
    """The scenes with their true sizes. With `skip`, broken pictures and boxes are left out."""
    kept, faults = sound_scenes(f"The {split} split", scenes)
    if faults and not (skip and kept):
        listing = some_of(sorted(faults), separator="\n  ")
        raise UsageError(
            f"The {split} split has {len(faults):,} faulty pictures or boxes:\n  {listing}\nRepair them, name the "
            "pictures' folder with task.images, or leave them out with --set task.missing=skip, which makes another "
            "protocol."
        )
    if faults:
        note(f"Skipping {len(faults):,} faulty pictures or boxes of {split}: {some_of(sorted(faults), 3, '; ')}.")
    return kept


def sound_scenes(what: str, scenes: Sequence[Scene]) -> tuple[list[Scene], list[str]]:
    """Those that can be used, with their true sizes, and what is wrong with the rest."""
    sizes = _sizes(scenes)
    kept = [
        replace(scene, size=size)
        for scene, size in zip(scenes, sizes, strict=True)
        if not isinstance(size, str) and scene.expressions
    ]
    faults = [
        f"{scene.file}: {fault}" for scene, own in zip(scenes, faults_of(scenes, sizes), strict=True) for fault in own
    ]
    _check_units(what, [(box, scene.size) for scene in kept if scene.size for box in scene.objects])
    return kept, list(dict.fromkeys(faults))


def faults_of(scenes: Sequence[Scene], sizes: Sequence[tuple[int, int] | str] = ()) -> list[list[str]]:
    pairs = zip(scenes, sizes or _sizes(scenes), strict=True)
    return [[*scene.faults, *([size] if isinstance(size, str) else [])] for scene, size in pairs]


def _sizes(scenes: Sequence[Scene]) -> list[tuple[int, int] | str]:
    """Each picture's, or why it cannot be used."""
    probes = probe_files("image", [scene.path for scene in scenes if scene.path])
    sizes: list[tuple[int, int] | str] = []
    for scene in scenes:
        probe = probes[scene.path] if scene.path else None
        if probe is None or "fault" in probe:
            sizes.append(probe["fault"] if probe else "there is no such picture")
        elif (size := (probe["size"][0], probe["size"][1])) != (scene.size or size):
            sizes.append("it is {}x{}, but its boxes are for {}x{}".format(*size, *scene.size or ()))
        else:
            sizes.append(size)
    return sizes


def _check_units(what: str, boxes: Sequence[tuple[Sequence[float], tuple[int, int]]]) -> None:
    """Formats are declared and never guessed, but boxes that contradict the declared one are refused."""
    if boxes and all(max(box) <= 1.5 and min(size) > 4 for box, size in boxes):
        raise UsageError(f"{what} has all its boxes between 0 and 1. They must be in pixels of the picture.")
    outside = sum(box[2] > (1 + _STRAY_BY) * size[0] or box[3] > (1 + _STRAY_BY) * size[1] for box, size in boxes)
    if outside > _STRAY_SHARE * len(boxes):
        raise UsageError(
            f"{what} has {outside:,} of {len(boxes):,} boxes that reach far outside their pictures. They are read as "
            "x, y, width, height in pixels; for x1, y1, x2, y2 set the box format to xyxy."
        )
