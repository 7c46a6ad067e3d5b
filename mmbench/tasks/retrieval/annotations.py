"""Readers for the annotation layouts of GRAM/VAST, CLIP4Clip, AudioCaps, VGGSound, Karpathy and long texts."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from mmbench.errors import UsageError, some_of
from mmbench.media.sources import media_stem
from mmbench.storage.parsed import parsed_once
from mmbench.tasks.splits import SPLIT_OF
from mmbench.tasks.tabular import (
    Record,
    as_records,
    csv_records,
    headless_csv_records,
    json_records,
    read_json,
    read_text,
    tidy,
)


@dataclass
class Annotation:
    id: str
    captions: list[str]
    subtitle: str = ""
    other_names: list[str] = field(default_factory=list)  # further stems that its files may have


def read_annotations(reader: str, path: Path, split: str) -> list[Annotation]:
    """One annotation for each id, with the captions of all its rows in file order."""
    merged: dict[str, Annotation] = {}
    for row in _READERS[reader](path, split):
        if (first := merged.setdefault(row.id, row)) is not row:
            if row.subtitle and first.subtitle and row.subtitle != first.subtitle:
                raise UsageError(f"{path} gives {row.id} two different subtitles.")
            first.captions += row.captions
            first.subtitle = first.subtitle or row.subtitle
            first.other_names += row.other_names
    return list(merged.values())


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_text_file(path: Path) -> str:
    return tidy(read_text(path))


def is_karpathy(path: Path) -> bool:
    """Whether a file is one JSON object with a list of `images`, and so no manifest."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return path.suffix.casefold() == ".json" and bool(re.match(r'\s*\{[^\[{]*"images"\s*:\s*\[', file.read(4096)))


def _clip_id(record: Record, *keys: str) -> str:
    return media_stem(record.required(*keys).rpartition("/")[2])


def _gram(path: Path, split: str) -> Iterator[Annotation]:
    return (Annotation(*row) for row in parsed_once(_gram_rows, [path]))


def _gram_rows(path: Path) -> list[tuple[str, list[str], str]]:
    return [
        (
            _clip_id(record, "clip_id", "video_id", "image_id", "image", "video", "id"),
            record.texts("desc", "caption", "vast_cap", "description"),
            tidy(record.text("subtitle")),
        )
        for record in json_records(path)
    ]


def _clip4clip_msrvtt(path: Path, split: str) -> Iterator[Annotation]:
    if split == "test":
        for record in csv_records(path, [["video_id"], ["sentence"]]):
            yield Annotation(_clip_id(record, "video_id"), record.texts("sentence"))
        return
    ids = dict.fromkeys(_clip_id(record, "video_id") for record in csv_records(path, [["video_id"]]))
    yield from (Annotation(clip, []) for clip in ids)
    if (everything := path.with_name("MSRVTT_data.json")).exists():
        for record in as_records(_object(everything).get("sentences"), everything):
            if (clip := _clip_id(record, "video_id")) in ids:
                yield Annotation(clip, record.texts("caption"))


def _clip4clip_didemo(path: Path, split: str) -> Iterable[Annotation]:
    rows = [Annotation(_clip_id(record, "video"), record.texts("description")) for record in json_records(path)]
    listing = path.with_name(f"{split}_list.txt")
    return _only(map(media_stem, read_lines(listing)), rows, listing) if listing.exists() else rows


def _clip4clip_activitynet(path: Path, split: str) -> Iterable[Annotation]:
    entries = _object(path)
    records = as_records(list(entries.values()), path)
    rows = [Annotation(clip, record.texts("sentences")) for clip, record in zip(entries, records, strict=True)]
    listing = path.with_name("train_ids.json" if split == "train" else "val_ids.json")
    if not listing.exists():
        return rows
    if not isinstance(ids := read_json(listing), list):
        raise UsageError(f"{listing} should hold a list of ids.")
    return _only(map(str, ids), rows, listing)


def _audiocaps(path: Path, split: str) -> Iterator[Annotation]:
    for record in csv_records(path, [["youtube_id"], ["start_time"], ["caption"]]):
        video, start = record.required("youtube_id"), _seconds(record, "start_time")
        names = [*_segment_names(video, start), video, f"Y{video}", record.text("audiocap_id")]
        yield Annotation(f"{video}_{start:.3f}_{start + 10:.3f}", record.texts("caption"), other_names=names)


def _vggsound(path: Path, split: str) -> Iterator[Annotation]:
    for number, record in enumerate(headless_csv_records(path, ["video", "start", "label", "split"])):
        if (own := record.text("split").casefold()) not in ("train", "test"):
            if number:  # the first row may be a header that someone added
                raise record.error("the fourth column should be train or test")
        elif own == split:
            video, start = record.required("video"), _seconds(record, "start")
            yield Annotation(f"{video}_{start:06.0f}", record.texts("label"), other_names=_segment_names(video, start))


def _karpathy(path: Path, split: str) -> Iterator[Annotation]:
    for own, name, captions in _karpathy_file(path, path.stat().st_ctime_ns):
        if own == split:
            # COCO's 2017 folders hold the same pictures without the prefix.
            others = [name.rpartition("_")[2]] if name.startswith("COCO_") else []
            yield Annotation(name, list(captions), other_names=others)


@lru_cache(maxsize=1)
def _karpathy_file(path: Path, changed: int) -> list[tuple[str, str, list[str]]]:
    """One file has all three splits."""
    return parsed_once(_karpathy_rows, [path])


def _karpathy_rows(path: Path) -> list[tuple[str, str, list[str]]]:
    """Each picture's split, id and captions."""
    rows = []
    for record in as_records(_object(path).get("images"), path):
        # COCO's `restval` is the part of val2014 that is trained on.
        if (split := SPLIT_OF.get(record.required("split").casefold().replace("restval", "train"))) is None:
            raise record.error("the split should be train, restval, val or test")
        if not isinstance(sentences := record.first(["sentences"]), list):
            raise record.error("there is no list of sentences")
        texts = [each.get("raw") if isinstance(each, dict) else each for each in sentences]
        rows.append((split, _clip_id(record, "filename"), replace(record, values={"raw": texts}).texts("raw")))
    return rows


def _text_files(folder: Path, split: str) -> Iterator[Annotation]:
    """A folder with one text for each picture, under the picture's name."""
    for path in sorted(folder.glob("[!.]*.[tT][xX][tT]")):
        if not (text := read_text_file(path)):
            raise UsageError(f"{path} is empty.")
        yield Annotation(path.stem, [text])


def _docci(path: Path, split: str) -> Iterator[Annotation]:
    for record in json_records(path):
        if record.required("split").casefold() == split:  # qual_dev and qual_test are for reading, not for scores
            yield Annotation(_clip_id(record, "image_file", "example_id"), record.texts("description"))


def _segment_names(video: str, start: float) -> list[str]:
    """The names that download scripts give to ten seconds of a YouTube video."""
    return [f"{video}_{start:.0f}", f"{video}_{start:06.0f}", f"{video}_{start * 1000:.0f}_{start * 1000 + 10_000:.0f}"]


def _seconds(record: Record, key: str) -> float:
    try:
        return float(record.required(key))
    except ValueError:
        raise record.error(f"{key} should be a number of seconds, but is {record.text(key)!r}") from None


def _object(path: Path) -> dict:
    if not isinstance(content := read_json(path), dict):
        raise UsageError(f"{path} should hold a JSON object, but has {type(content).__name__}.")
    return content


def _only(ids: Iterable[str], rows: list[Annotation], listing: Path) -> list[Annotation]:
    wanted = set(ids)
    if absent := wanted - {row.id for row in rows}:
        raise UsageError(f"{listing} lists clips that have no text: {some_of(sorted(absent))}.")
    return [row for row in rows if row.id in wanted]


_READERS: dict[str, Callable[[Path, str], Iterable[Annotation]]] = {
    "gram": _gram,
    "clip4clip_msrvtt": _clip4clip_msrvtt,
    "clip4clip_didemo": _clip4clip_didemo,
    "clip4clip_activitynet": _clip4clip_activitynet,
    "audiocaps": _audiocaps,
    "vggsound": _vggsound,
    "karpathy": _karpathy,
    "text_files": _text_files,
    "docci": _docci,
}
