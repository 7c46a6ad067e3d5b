"""`demo-grounding`: each side of a scene has two colours in two shapes, so every word of an expression is needed."""

import itertools
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.console import progress
from mmbench.media.scenes import COLOURS, shape_mask
from mmbench.tasks.generated import generated_folder
from mmbench.tasks.grounding.layouts import read_own
from mmbench.tasks.grounding.scenes import Annotated
from mmbench.tasks.grounding.task import GroundingTask

_WIDTH, _HEIGHT = 128, 96
_COLOURS, _SHAPES = ("red", "green", "blue", "yellow"), ("disc", "ring", "cross")


class DemoTask(GroundingTask):
    def read(self, data: Path | None) -> Annotated:
        sizes = {"val": self.options.test_items, "test": self.options.test_items, "train": self.options.train_items}
        folder = generated_folder(self.spec, partial(_generate, sizes), sizes["train"], sizes["test"])
        return read_own(folder, "test", False, None)


def _generate(sizes: dict[str, int], folder: Path) -> None:
    from PIL import Image

    (folder / "images").mkdir()
    with progress("Generating the demo scenes", sum(sizes.values())) as advance:
        for place, (split, size) in enumerate(sizes.items()):
            content: dict[str, list[Any]] = {"images": [], "annotations": []}
            for number in range(size):
                picture, objects = _scene(np.random.default_rng([place, number]))
                Image.fromarray(picture).save(
                    folder / "images" / (name := f"{split}{number:05d}.png"), compress_level=1
                )
                content["images"].append({"id": number, "file_name": name, "width": _WIDTH, "height": _HEIGHT})
                content["annotations"] += [{"image_id": number, "bbox": box, "caption": text} for text, box in objects]
                advance(1)
            (folder / f"{split}.json").write_text(json.dumps(content))


def _scene(rng: np.random.Generator) -> tuple[np.ndarray, list[tuple[str, list[float]]]]:
    picture = rng.uniform(20, 70, 3) + rng.normal(0, 5, (_HEIGHT, _WIDTH, 3))
    down, across = np.mgrid[:_HEIGHT, :_WIDTH] + 0.5
    things = list(itertools.product(rng.choice(_COLOURS, 2, replace=False), rng.choice(_SHAPES, 2, replace=False)))
    objects = []
    for half, side in enumerate(("left", "right")):
        # Four of each side's six places are taken, so a guess without the text has to find an object first.
        for slot, (colour, shape) in zip(rng.permutation(6), things, strict=False):
            radius = rng.uniform(10, 14)
            x, y = 32 * np.array([2 * half + slot % 2, slot // 2]) + 16 + rng.uniform(radius - 15, 15 - radius, 2)
            inside = shape_mask(shape, np.abs(across - x) / radius, np.abs(down - y) / radius)
            picture[inside] = rng.normal(COLOURS[colour], 8)
            box = [round(value, 2) for value in (x - radius, y - radius, 2 * radius, 2 * radius)]
            objects.append((f"{colour} {shape} on the {side}", box))
    return picture.clip(0, 255).astype(np.uint8), objects
