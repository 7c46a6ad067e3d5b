"""GRAM/VAST's lists of clips, Karpathy's of pictures, the two sets of long texts, and a manifest."""

import json
from pathlib import Path

from mmbench import TaskSpec
from stand_ins.noise import Noise, put_json, put_lines

# Training and validation items, and the captions of each. The other tasks' stand-ins have only a test set.
_TRAINING = {
    "msrvtt": (9000, 0, 20),
    "didemo": (8395, 1065, 1),
    "activitynet": (10_009, 0, 1),
    "vatex": (25_991, 1500, 10),
    "flickr8k": (6000, 1000, 5),
    "flickr30k": (29_000, 1014, 5),
    "coco": (113_287, 5000, 5),
    "docci": (9647, 0, 1),
}


def write(spec: TaskSpec, folder: Path, noise: Noise) -> None:
    if spec.record is None:
        return _manifest(folder, noise)
    standard, (train, val, captions) = spec.record.standard, _TRAINING.get(spec.name, (0, 0, 0))
    sizes = {"train": noise.count(train, 8), "val": noise.count(val, 3), "test": noise.count(standard.items, 4)}
    classes = [f"{noise.sentence(2)} {number}" for number in range(spec.record.classes or 0)]
    rows = []
    for split, size in sizes.items():
        for number in range(size):
            count = standard.queries // standard.items if split == "test" else captions
            texts = [classes[number % len(classes)]] if classes else [noise.sentence() for _ in range(count)]
            rows.append((f"{spec.name}-{split}{number}", split, texts))
    for name, _, _ in rows:
        if spec.record.target == "image":
            noise.picture(folder / "image" / f"{name}.jpg")
        else:
            noise.clip(folder / "videos" / f"{name}.mp4")
    layout = spec.record.layouts[0]
    return _LISTS[layout.reader](folder / layout.test, rows)


Rows = list[tuple[str, str, list[str]]]  # id, split and captions


def _gram(path: Path, rows: Rows) -> None:
    for split in {split for _, split, _ in rows}:
        listed = [{"video_id": name, "desc": texts, "subtitle": name} for name, own, texts in rows if own == split]
        put_json(path.with_name(f"descs_ret_{split}.json"), listed)


def _karpathy(path: Path, rows: Rows) -> None:
    images = [
        {"filename": f"{name}.jpg", "split": split, "sentences": [{"raw": x, "tokens": x.split()} for x in texts]}
        for name, split, texts in rows
    ]
    put_json(path, {"images": images})


def _text_files(folder: Path, rows: Rows) -> None:
    for name, _, texts in rows:
        put_lines(folder / f"{name}.txt", texts)


def _docci(path: Path, rows: Rows) -> None:
    listed = ({"image_file": f"{name}.jpg", "split": split, "description": texts[0]} for name, split, texts in rows)
    put_lines(path, map(json.dumps, listed))


_LISTS = {"gram": _gram, "karpathy": _karpathy, "text_files": _text_files, "docci": _docci}


def _manifest(folder: Path, noise: Noise) -> None:
    lines = ["split,video,caption"]
    for split, size in {"train": noise.count(9000, 8), "test": noise.count(1000, 4)}.items():
        for number in range(size):
            noise.clip(folder / (file := f"clips/{split}{number}.mp4"))
            lines.append(f"{split},{file},{noise.sentence()}")
    put_lines(folder / "manifest.csv", lines)
