"""`demo-captions`: generated scenes with six kinds of caption, each of which tells a part of the scene."""

import random
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmbench.console import progress
from mmbench.media.scenes import COLOURS, SHAPES, shape_mask
from mmbench.tasks.retrieval.own_data import GeneratedTask
from mmbench.tasks.splits import SPLITS

_SIDE = 64
_SKIES = {
    "grey": (140, 140, 145),
    "pink": (190, 130, 150),
    "teal": (70, 150, 160),
    "navy": (35, 45, 100),
    "amber": (170, 130, 70),
}
_GROUNDS = {
    "grass": (50, 105, 45),
    "sand": (185, 170, 125),
    "mud": (90, 60, 40),
    "snow": (205, 210, 220),
    "water": (40, 80, 140),
}
_HORIZONS = {"high": 0.35, "low": 0.7}
_SIZES = {"small": 0.2, "large": 0.3}
# Each is a rectangle: top, bottom, left and right, and its colour.
_THINGS = {
    "sun": (0.08, 0.24, 0.08, 0.24, (255, 250, 170)),
    "cloud": (0.1, 0.2, 0.64, 0.92, (250, 250, 250)),
    "log": (0.82, 0.92, 0.08, 0.36, (20, 12, 8)),
    "stone": (0.78, 0.92, 0.76, 0.92, (115, 115, 115)),
}
_LIGHTS = {"bright": 1.0, "dim": 0.62}
_GRAINS = {"smooth": 2, "grainy": 28}
_FRAMES = {"unframed": None, "white-framed": 245, "black-framed": 5}


class Scene(NamedTuple):
    size: str
    colour: str
    shape: str
    sky: str
    ground: str
    horizon: str
    light: str
    grain: str
    frame: str
    things: tuple[str, ...]

    def captions(self) -> dict[str, str]:
        subject = f"a {self.size} {self.colour} {self.shape}"
        setting = f"{self.sky} sky over {self.ground} with a {self.horizon} horizon"
        style = f"{self.light}, {self.grain} and {self.frame}"
        return {
            "original": f"{self.colour} {self.shape} on {self.ground}",
            "details": f"{subject} beside {' and '.join(self.things) or 'nothing'}, before {setting}, {style}",
            "nouns": ", ".join([self.shape, *self.things]),
            "background": setting,
            "main-object": subject,
            "style": style,
        }


class CaptionsDemoTask(GeneratedTask):
    def generate(self, sizes: list[int], folder: Path) -> list[dict[str, Any]]:
        return _generate(sizes, folder)


def _generate(sizes: list[int], folder: Path) -> list[dict[str, Any]]:
    from PIL import Image

    chooser, scenes = random.Random(0), dict[Scene, None]()
    while len(scenes) < sum(sizes):  # no two are alike
        choices = (_SIZES, COLOURS, SHAPES, _SKIES, _GROUNDS, _HORIZONS, _LIGHTS, _GRAINS, _FRAMES)
        words = [chooser.choice(list(each)) for each in choices]
        scenes[Scene._make([*words, tuple(thing for thing in _THINGS if chooser.random() < 0.5)])] = None
    # Test scenes come first, so that they stay the same when more are trained on.
    splits = [split for split, size in reversed(list(zip(SPLITS, sizes, strict=True))) for _ in range(size)]
    rows = []
    with progress("Generating the demo scenes", len(splits)) as advance:
        for number, (split, scene) in enumerate(zip(splits, scenes, strict=True)):
            name, captions = f"scene{number:05d}.png", scene.captions()
            Image.fromarray(_draw(scene, np.random.default_rng(number))).save(folder / name, compress_level=1)
            rows.append({"image": name, "split": split, "caption": list(captions.values()), "kinds": list(captions)})
            advance(1)
    return rows


def _draw(scene: Scene, rng: np.random.Generator) -> np.ndarray:
    down, across = grid = (np.mgrid[:_SIDE, :_SIDE] + 0.5) / _SIDE
    picture = np.where((down < _HORIZONS[scene.horizon])[..., None], _SKIES[scene.sky], _GROUNDS[scene.ground])
    for top, bottom, left, right, colour in map(_THINGS.__getitem__, scene.things):
        picture[(top < down) & (down < bottom) & (left < across) & (across < right)] = colour
    y, x = np.abs(grid - rng.uniform(0.46, 0.54, (2, 1, 1))) / _SIZES[scene.size]
    picture[shape_mask(scene.shape, x, y)] = COLOURS[scene.colour]
    picture = picture * _LIGHTS[scene.light] + rng.normal(0, _GRAINS[scene.grain], (_SIDE, _SIDE, 1))
    if (frame := _FRAMES[scene.frame]) is not None:
        picture[(np.abs(grid - 0.5) > 0.455).any(axis=0)] = frame
    return picture.clip(0, 255).astype(np.uint8)
