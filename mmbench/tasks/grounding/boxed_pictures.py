"""A COCO-style file's boxes with their pictures, for a pipeline that describes them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mmbench.errors import UsageError
from mmbench.tasks.grounding.checks import sound_scenes, with_digests
from mmbench.tasks.grounding.coco import read_coco, stated_size
from mmbench.tasks.grounding.layouts import PictureFinder, picture_folders
from mmbench.tasks.grounding.scenes import Box, Expression, Scene, as_box
from mmbench.tasks.retrieval.picture_sets import Picture


@dataclass(frozen=True)
class BoxedObject:
    annotation: dict[str, Any]  # as it stands in the file's content
    picture: Picture
    size: tuple[int, int]
    box: Box
    label: str  # empty if it has no category
    crowd: bool


def read_boxes(path: Path, images: str | None, corners: bool) -> tuple[dict[str, Any], list[BoxedObject], list[str]]:
    """The file's content, its usable boxes, and what is wrong with the others."""
    if not path.is_file():
        raise UsageError(f"{path} is no file.")
    file = read_coco(path)
    find = cache(PictureFinder(images, picture_folders(path, file.pictures)).find)
    scenes = []
    for number, record in enumerate(file.annotations):
        image, box = file.images[record.text("image_id")], as_box(record.first(["bbox"]), corners or file.has_corners)
        name, wrong = image.required("file_name"), () if box else (f"{record.place} has a box with no area",)
        # The expression only carries the annotation's place through the checks.
        expressions = (Expression(str(number), (box,)),) if box else ()
        scenes.append(Scene(name, stated_size(image), expressions, (box,) if box else (), wrong, find(name)))
    if not scenes:
        raise UsageError(f"{path} has no annotation.")
    kept, faults = sound_scenes(path.name, with_digests(scenes))
    objects = []
    for scene in kept:
        record = file.annotations[number := int(scene.expressions[0].text)]
        assert scene.size
        label, crowd = file.categories.get(record.text("category_id"), ""), record.text("iscrowd") in ("1", "True")
        picture = Picture(scene.file, scene.source, ())
        objects.append(
            BoxedObject(file.content["annotations"][number], picture, scene.size, scene.objects[0], label, crowd)
        )
    return file.content, objects, faults
