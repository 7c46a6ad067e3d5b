"""The input's content, with the expressions filled in."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmbench.pipelines import (
    BoxedObject,
    is_expression_key,
    replacing,
)
from mmbench_mach.describing import steps


def fill_in(
    content: dict[str, Any],
    things: Sequence[BoxedObject],
    labels: Sequence[str],
    phrases: Sequence[str],
    translations: dict[str, dict[str, str]],
) -> None:
    """Earlier captions go, so that no expression in the file is anything but what its credit says."""
    for record in (*content["images"], *content["annotations"]):
        for key in [key for key in record if is_expression_key(key)]:
            del record[key]
    categories = content["categories"] = content.get("categories") or []
    unlabelled = 1 + max((each["id"] for each in categories if isinstance(each.get("id"), int)), default=0)
    for thing, label, phrase in zip(things, labels, phrases, strict=True):
        annotation = thing.annotation
        annotation |= {"label": label} | ({} if thing.label else {"category_id": unlabelled})
        if phrase:
            annotation |= {"caption": phrase} | {key: own[phrase] for key, own in translations.items() if phrase in own}
    if not all(thing.label for thing in things):
        categories.append({"id": unlabelled, "name": steps.UNLABELLED})
    content["annotations"] = [thing.annotation for thing in things]


def write(content: dict[str, Any], things: Sequence[BoxedObject], about: dict[str, Any], output: Path) -> None:
    paths = (thing.picture.source.path for thing in things if thing.picture.source)
    folder = Path(os.path.commonpath({path.parent for path in paths if path}))
    place = folder.relative_to(output.parent) if folder.is_relative_to(output.parent) else folder
    info = content.get("info") if isinstance(content.get("info"), dict) else {}
    content["info"] = {**(info or {}), **about, "images": place.as_posix()}
    with replacing(output) as file:
        file.write(json.dumps(content).encode())
