"""CoOp's layouts, PACS's domains, and folders of classes."""

from collections.abc import Iterator
from pathlib import Path

from mmbench import TaskSpec
from mmbench.tasks.base_to_novel.catalogue import IMAGENET_VARIANTS
from stand_ins.noise import Noise, put_json, put_lines

_FEW_CLASSES = 4
_PACS = {"photo": 1670, "art_painting": 2048, "cartoon": 2344, "sketch": 3929}


def write(spec: TaskSpec, folder: Path, noise: Noise) -> None:
    if spec.record is None:
        parts, classes = (_PACS, 7) if spec.name == "pacs" else ({"train": 10_000, "val": 2000, "test": 5000}, 100)
        names = [f"class {label}" for label in range(noise.count(classes, _FEW_CLASSES))]
        for part, count in parts.items():
            _class_folders(folder / part, names, _count(noise, count, part in ("train", "photo")), noise)
        return
    record = spec.record
    names = [f"{spec.name} {label}" for label in range(noise.count(record.classes, _FEW_CLASSES))]
    if record.reader == "imagenet":
        put_lines(folder / "classnames.txt", map(" ".join, zip(_wordnet_ids(len(names)), names, strict=True)))
        for part, count in {"train": 1_281_167, "val": record.test}.items():
            _class_folders(
                folder / "images" / part, _wordnet_ids(len(names)), _count(noise, count, part == "train"), noise
            )
        return
    # CoOp divides most of them 50 : 20 : 30.
    sizes = {"train": record.test * 5 // 3, "val": record.test * 2 // 3, "test": record.test}
    rows = {
        split: [
            (
                f"{split}{number}.jpg" if record.reader == "aircraft" else f"c{label}/{split}{number}.jpg",
                label,
                names[label],
            )
            for number, label in _labels(_count(noise, size, split == "train"), len(names))
        ]
        for split, size in sizes.items()
    }
    for file, _, _ in (row for own in rows.values() for row in own):
        noise.picture(folder / record.images / file)
    if record.reader == "aircraft":
        put_lines(folder / "variants.txt", names)
        for split, own in rows.items():
            put_lines(folder / f"images_variant_{split}.txt", (f"{Path(file).stem} {name}" for file, _, name in own))
    else:
        put_json(folder / record.split_file, rows)


def write_imagenet_variants(parent: Path) -> None:
    """Small ones, which take their class names from `parent / "imagenet"`."""
    for name, record in IMAGENET_VARIANTS.items():
        _class_folders(parent / record.folder / record.images, _wordnet_ids(_FEW_CLASSES), 4, Noise(name, False))


def _count(noise: Noise, published: int, trained_on: bool) -> int:
    return noise.count(published, _FEW_CLASSES * (3 if trained_on else 2))


def _labels(count: int, classes: int) -> Iterator[tuple[int, int]]:
    return ((number, number % classes) for number in range(count))


def _wordnet_ids(count: int) -> list[str]:
    return [f"n{label:08d}" for label in range(count)]


def _class_folders(parent: Path, names: list[str], count: int, noise: Noise) -> None:
    for number, label in _labels(count, len(names)):
        noise.picture(parent / names[label] / f"{number}.jpg")
