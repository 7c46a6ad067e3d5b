"""COCO-style JSON: MDETR's files, the cleaned ones, O365-Caption, and a user's own."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmbench.errors import UsageError, some_of
from mmbench.storage.parsed import parsed_once
from mmbench.tasks.grounding.scenes import Box, Expression, Scene, as_box, as_rows
from mmbench.tasks.tabular import Record, as_records, read_json, tidy

_TEXT = ("caption", "expression", "sentence", "sentences", "text")


class CocoFile(NamedTuple):
    content: dict[str, Any]
    images: dict[str, Record]  # by id, as text
    annotations: list[Record]
    categories: dict[str, str]

    @property
    def info(self) -> Mapping[str, Any]:
        return self.content["info"] if isinstance(self.content.get("info"), dict) else {}

    @property
    def has_corners(self) -> bool:
        """Whether it declares that its boxes are x1, y1, x2, y2."""
        return self.info.get("box_format") == "xyxy"

    @property
    def pictures(self) -> str | None:
        """Their folder, which `describe-boxes` records."""
        return folder if isinstance(folder := self.info.get("images"), str) else None

    @property
    def models(self) -> list[str]:
        """Those that wrote its expressions."""
        credit = self.info.get("generated_by") or []
        return list(map(str, credit if isinstance(credit, list) else [credit]))


def read_coco(path: Path) -> CocoFile:
    content = read_json(path)
    if not isinstance(content, dict) or not {"images", "annotations"} <= content.keys():
        raise UsageError(f"{path} should be a COCO-style JSON object, with lists of images and annotations.")
    images: dict[str, Record] = {}
    for record in as_records(content["images"], path, "image"):
        if images.setdefault(record.required("id"), record) is not record:
            raise record.error(f"the id {record.text('id')} is used twice")
    annotations = as_records(content["annotations"], path, "annotation")
    if stray := sorted({name for record in annotations if (name := record.required("image_id")) not in images}):
        raise UsageError(f"{path} has annotations of images that it does not list: {some_of(stray, 5)}.")
    categories = {each.required("id"): each.text("name") for each in as_records(content.get("categories") or [], path)}
    return CocoFile(content, images, annotations, categories)


def is_expression_key(key: str) -> bool:
    """Whether a key of an image or annotation holds an expression, a translation of it, or something about it."""
    return key.casefold() in (*_TEXT, "tokens_positive", "tokens_negative") or key.casefold().startswith("caption_")


def stated_size(image: Record) -> tuple[int, int] | None:
    if not (image.text("width") and image.text("height")):
        return None
    try:
        return round(float(image.text("width"))), round(float(image.text("height")))
    except ValueError, OverflowError:
        raise image.error("its width and height should be numbers of pixels") from None


def coco_rows(path: Path, corners: bool) -> dict[str, Any]:
    """The file's facts, and under `splits` the rows and dropped expressions of each that it names, or else of ""."""
    return parsed_once(_rows, [path], corners)


def _rows(path: Path, corners: bool) -> dict[str, Any]:
    file, scenes, dropped = read_coco(path), defaultdict(list), Counter[str]()
    for split, scene, count in _scenes(file, corners or file.has_corners):
        scenes[split].append(scene)
        dropped[split] += count
    splits = {split: (as_rows(own), dropped[split]) for split, own in scenes.items()}
    return {"models": file.models, "pictures": file.pictures, "splits": splits}


def _scenes(file: CocoFile, corners: bool) -> Iterator[tuple[str, Scene, int]]:
    """Each `images` entry's own split, if it names one, its scene, and how many expressions were marked as faulty."""
    own: dict[str, list[Record]] = defaultdict(list)
    for record in file.annotations:
        own[record.text("image_id")].append(record)
    for name, image in file.images.items():
        by_text: dict[str, list[Box]] = defaultdict(list)
        objects, faults, dropped = [], [], 0
        for record in own[name]:
            if (box := as_box(record.first(["bbox"]), corners)) is None:
                faults.append(f"{record.place} has the box {record.first(['bbox'])}, which has no area")
                continue
            objects.append(box)
            if _marked_faulty(record) or _marked_faulty(image):
                dropped += 1
                continue
            for text in _texts(record, image, len(own[name]), file.categories):
                by_text[text].append(box)
        if image.first(_TEXT) and not own[name]:
            faults.append(f"{image.place} has a caption but no annotation")
        expressions = tuple(Expression(text, tuple(sorted(set(boxes)))) for text, boxes in by_text.items())
        scene = Scene(image.required("file_name"), stated_size(image), expressions, tuple(objects), tuple(faults))
        yield image.text("split"), scene, dropped


def _texts(record: Record, image: Record, count: int, categories: Mapping[str, str]) -> Sequence[str]:
    """An annotation's own captions, else its image's as in MDETR's files, else its category's name."""
    if record.first(_TEXT):
        return [text.lower() for text in record.texts(*_TEXT)]
    if caption := image.text(*_TEXT):
        try:  # a caption with several boxes names each by spans of its characters
            spans = (record.first(["tokens_positive"]) if count > 1 else None) or [(0, len(caption))]
            return [tidy(" ".join(caption[start:end] for start, end in spans)).lower() or tidy(caption).lower()]
        except TypeError, ValueError:
            raise record.error("tokens_positive should be a list of [start, end]") from None
    if not (name := categories.get(record.text("category_id"))):
        raise record.error("there is no caption, and no category with a name")
    return [tidy(name).lower()]


def _marked_faulty(record: Record) -> bool:
    try:
        return float(record.text("caption_quality") or 1) <= 0
    except ValueError:
        raise record.error("caption_quality should be a number") from None
