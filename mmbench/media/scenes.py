"""Generated pictures of one coloured shape, in three styles."""

from typing import Literal

import numpy as np

Style = Literal["plain", "field", "night"]

COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 190, 70),
    "blue": (50, 90, 235),
    "yellow": (235, 215, 50),
    "purple": (170, 70, 200),
    "orange": (240, 140, 30),
}
SHAPES = ("disc", "ring", "bar", "pillar", "cross")
SIDE = 32
# How much of the picture is kept, the colour washed over it, and the deviation of its grain.
_STYLES = {"plain": (1, (0, 0, 0), 6), "field": (0.76, (5, 42, 5), 10), "night": (0.62, (0, 0, 30), 14)}


def shape_mask(shape: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which points are inside, given their distances across and down from its centre, in units of its size."""
    bar, pillar, radius = (x < 1) & (y < 0.3), (y < 1) & (x < 0.3), np.hypot(x, y)
    inside = {"disc": radius < 1, "ring": abs(radius - 0.8) < 0.22, "bar": bar, "pillar": pillar, "cross": bar | pillar}
    return inside[shape]


def draw_shape(colour: str, shape: str, style: Style, rng: np.random.Generator) -> np.ndarray:
    """(32, 32, 3) bytes. `plain` is on grey; `field` is washed with green; `night` is dark, blue and grainy."""
    size = rng.uniform(8, 13)
    y, x = np.abs(np.mgrid[:SIDE, :SIDE] - rng.uniform(13, 18, (2, 1, 1))) / size
    picture = np.where(shape_mask(shape, x, y)[..., None], rng.normal(COLOURS[colour], 12), rng.uniform(20, 140))
    keep, wash, grain = _STYLES[style]
    return (keep * picture + wash + rng.normal(0, grain, picture.shape)).clip(0, 255).astype(np.uint8)
