"""What every reader produces: pictures with their expressions. Boxes are (x1, y1, x2, y2) in the picture's pixels."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from mmbench.leaderboard.records import Examples
from mmbench.media.sources import Source, media_stem
from mmbench.storage.hashing import digest

Box = tuple[float, float, float, float]


@dataclass(frozen=True, slots=True)
class Expression:
    text: str
    boxes: tuple[Box, ...]  # several if the text was given to several objects, and then any of them is right


@dataclass(frozen=True, slots=True)
class Scene:
    file: str  # as its annotations name it
    size: tuple[int, int] | None  # (width, height), if they give it
    expressions: tuple[Expression, ...]
    objects: tuple[Box, ...] = ()  # every annotated box, whether or not an expression means it
    faults: tuple[str, ...] = ()  # of annotations that had to be left out
    path: Path | None = None
    digest: str = ""

    @property
    def id(self) -> str:
        return _picture_id(self.file)

    @property
    def source(self) -> Source:
        return Source("image", path=self.path, digest=self.digest)


@lru_cache(maxsize=1 << 20)
def _picture_id(file: str) -> str:
    """A COCO picture has one id under its 2014 and 2017 names, in any folder."""
    path = PurePosixPath(file.replace("\\", "/"))
    number = re.fullmatch(r"(?:COCO_\w+?2014_)?(\d{12})", media_stem(path.name))
    return f"coco-{int(number[1])}" if number else str(path)


@dataclass
class Annotated:
    """One dataset's splits. All but `train` are tested on."""

    splits: dict[str, list[Scene]]
    dropped: dict[str, int] = field(default_factory=dict)  # expressions that cleaned labels mark as faulty
    all_objects: bool = True  # False if only the objects that expressions mean are known
    models: Sequence[str] = ()  # those that generated its expressions


def as_rows(scenes: Iterable[Scene]) -> list[Any]:
    """What an annotation file says of each picture, as JSON. `from_rows` makes scenes of it that `merged` can take."""
    joined = map(_joined, _grouped(scenes, lambda scene: scene.file))
    return [(s.file, s.size, [(e.text, e.boxes) for e in s.expressions], s.objects, s.faults) for s in joined]


def from_rows(rows: Iterable[Any], find: Callable[[str], Path | None]) -> list[Scene]:
    return [
        Scene(
            file,
            size and tuple(size),
            tuple([Expression(text, tuple(map(tuple, boxes))) for text, boxes in expressions]),
            tuple(map(tuple, objects)),
            tuple(faults),
            find(file),
        )
        for file, size, expressions, objects, faults in rows
    ]


def merged(scenes: Iterable[Scene]) -> list[Scene]:
    """One scene for each picture. Neither their order nor that of their expressions owes anything to a file's."""
    groups = _grouped(scenes, lambda scene: (scene.id, scene.path))
    return sorted((_joined(own) if own[1:] else own[0] for own in groups), key=lambda scene: digest("scene", scene.id))


def _grouped(scenes: Iterable[Scene], key: Callable[[Scene], object]) -> Iterable[list[Scene]]:
    groups: dict[object, list[Scene]] = {}
    for scene in scenes:
        groups.setdefault(key(scene), []).append(scene)
    return groups.values()


def _joined(scenes: Sequence[Scene]) -> Scene:
    return replace(
        scenes[0],
        expressions=tuple(sorted((e for s in scenes for e in s.expressions), key=lambda e: digest(e.text, e.boxes))),
        objects=tuple(sorted({box for scene in scenes for box in scene.objects}, key=digest)),
        faults=tuple(fault for scene in scenes for fault in scene.faults),
    )


def fingerprint(scenes: Sequence[Scene], with_objects: bool) -> str:
    """To a hundredth of a pixel, which is as far as layouts agree."""

    @cache  # several sentences mean one object
    def rounded(boxes: tuple[Box, ...]) -> list[list[int]]:
        return sorted([round(100 * value) for value in box] for box in boxes)

    return digest(
        [
            (
                s.id,
                s.digest,
                sorted((e.text, rounded(e.boxes)) for e in s.expressions),
                rounded(s.objects * with_objects),
            )
            for s in scenes
        ]
    )


def examples(scenes: Sequence[Scene]) -> Examples:
    """The sentences of one picture are one cluster."""
    places = [(row, f"{scene.id}#{n}") for row, scene in enumerate(scenes) for n in range(len(scene.expressions))]
    return Examples([name for _, name in places], [row for row, _ in places])


def as_box(values: object, corners: bool) -> Box | None:
    """From [x, y, w, h], or with `corners` from [x1, y1, x2, y2]. None unless it is finite and has an area."""
    try:
        left, top, third, fourth = map(float, values)  # type: ignore[call-overload]
    except TypeError, ValueError:
        return None
    box = (left, top, third, fourth) if corners else (left, top, left + third, top + fourth)
    x1, y1, x2, y2 = (round(value, 4) for value in box)  # so that x + w is the x2 of another layout
    return (x1, y1, x2, y2) if -1e9 < x1 < x2 < 1e9 and -1e9 < y1 < y2 < 1e9 else None
