"""`demo-base-to-novel`: coloured shapes in a style that `tiny-shapes` has not seen, and the same by night."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from mmbench.media.scenes import COLOURS, SHAPES, Style, draw_shape
from mmbench.tasks.base_to_novel.collection import Collection
from mmbench.tasks.base_to_novel.datasets import FolderTask
from mmbench.tasks.base_to_novel.layouts import image_folder
from mmbench.tasks.generated import generated_folder

# Each half of the sorted names has three colours and every shape, so the novel classes have colours of their own.
_CLASSES = [thing for index, thing in enumerate(itertools.product(sorted(COLOURS), SHAPES)) if index % 3 != 2]


class DemoTask(FolderTask):
    def read(self, data: Path | None) -> Collection:
        self._root = generated_folder(self.spec, partial(_generate, self.options.test_items), self.options.test_items)
        return image_folder(self._root / "field", None)

    def read_target(self, name: str, place: Path | None) -> Collection:
        return super().read_target(name, self._root / name if name == "night" and not place else place)

    def default_targets(self, protocol: str) -> list[str]:
        return ["night"]


def _generate(test_items: int, folder: Path) -> None:
    parts: list[tuple[Style, str, int]] = [
        ("field", "train", 24),
        ("field", "val", 4),
        ("field", "test", test_items),
        ("night", "test", test_items),
    ]
    for part, (style, split, count) in enumerate(parts):
        for label, (colour, shape) in enumerate(_CLASSES):
            (place := folder / style / split / f"{colour} {shape}").mkdir(parents=True)
            for number in range(count):
                picture = draw_shape(colour, shape, style, np.random.default_rng([part, label, number]))
                Image.fromarray(picture).save(place / f"{number}.png", compress_level=1)
