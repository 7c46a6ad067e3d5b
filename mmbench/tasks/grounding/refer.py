"""The original layout: `instances.json`, and a Python 2 pickle of the refs."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from mmbench.errors import UsageError
from mmbench.storage.parsed import parsed_once
from mmbench.tasks.data_files import load_pickle
from mmbench.tasks.grounding.coco import read_coco, stated_size
from mmbench.tasks.grounding.scenes import Box, Expression, Scene, as_box, as_rows
from mmbench.tasks.tabular import as_records


def refer_rows(refs: Path) -> dict[str, list[Any]]:
    """By split, for `from_rows`."""
    if not (instances := refs.with_name("instances.json")).is_file():
        raise UsageError(f"{refs.name} needs the instances.json that comes with it, in {refs.parent}.")
    return parsed_once(_read, [refs, instances])


def _read(refs: Path, instances: Path) -> dict[str, list[Any]]:
    records, file = as_records(load_pickle(refs, arrays=False), refs, "ref"), read_coco(instances)
    boxes: dict[str, Box | None] = {}
    objects: dict[str, list[Box]] = defaultdict(list)
    for record in file.annotations:
        boxes[record.required("id")] = box = as_box(record.first(["bbox"]), corners=False)
        if box and record.text("iscrowd") in ("", "0"):
            objects[record.text("image_id")].append(box)
    splits = defaultdict(list)
    for ref in records:
        name, annotation = ref.required("image_id"), ref.required("ann_id")
        if name not in file.images or annotation not in boxes:
            raise ref.error(f"its image {name} or its annotation {annotation} is not in {instances}")
        texts = [
            each.texts("sent", "raw")[0].lower() for each in as_records(ref.first(["sentences"]), refs, "sentence")
        ]
        image, box = file.images[name], boxes[annotation]
        expressions = tuple(Expression(text, (box,)) for text in texts) if box else ()
        faults = () if box else (f"annotation {annotation} has a box with no area",)
        scene = Scene(image.required("file_name"), stated_size(image), expressions, tuple(objects[name]), faults)
        splits[ref.required("split")].append(scene)
    return {split: as_rows(scenes) for split, scenes in splits.items()}
