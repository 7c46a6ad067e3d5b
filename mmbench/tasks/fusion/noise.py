"""The imperfections of the robustness test, for features, pictures and raw text.

A sample's random numbers come from its id and the modality alone, and serve every level. So all methods and seeds
meet the same noise, and a curve differs from one level to the next by the level and not by luck.
"""

import math
import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, one_hot

from mmbench.ops import to_device
from mmbench.tasks.fusion.stream import Stream

_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_NEIGHBOURS = {key: row[max(0, i - 1) : i] + row[i + 1 : i + 2] for row in _KEYBOARD for i, key in enumerate(row)}
_SHORTEST_MISSPELT = 5


def _draw(stream: Stream, seeds: Sequence[int], each_step: tuple[int, ...], each_sample: int) -> list[Tensor]:
    """Normal numbers for every valid value, and uniform ones for every valid step and every sample."""
    normal, steps = np.zeros(stream.values.shape, np.float32), np.ones((*stream.mask.shape, *each_step), np.float32)
    samples = np.empty((len(seeds), each_sample), np.float32)
    for row, (seed, length) in enumerate(zip(seeds, stream.mask.sum(dim=1).tolist(), strict=True)):
        rng = np.random.default_rng(seed)
        rng.random(dtype=np.float32, out=samples[row])
        rng.random(dtype=np.float32, out=steps[row, :length])
        rng.standard_normal(dtype=np.float32, out=normal[row, :length])
    return [to_device(each, stream.values.device) for each in (normal, steps, samples)]


class FeatureNoise:
    """Gaussian noise of deviation p, then zeroing with probability p.

    By default each value has its own noise, and each step is zeroed or not. With `whole_samples`, as MultiBench does
    to its affect data, one number is added to all of a sample's values, and it is zeroed whole.
    """

    def __init__(self, stream: Stream, seeds: Sequence[int], whole_samples: bool) -> None:
        self._stream = stream
        self._normal, self._chance, sample = _draw(stream, seeds, (1,), 1)
        if whole_samples:
            self._normal, self._chance = self._normal[:, :1, :1] * stream.mask[..., None], sample[:, None]

    def __call__(self, level: float) -> Stream:
        return self._stream.with_values((self._stream.values + level * self._normal) * (self._chance >= level))

    def spared(self, level: float) -> Tensor:
        """(B,): the samples that keep some step."""
        return ((self._chance[..., 0] >= level) & self._stream.mask).any(dim=1)


def picture_noise(stream: Stream, seeds: Sequence[int]) -> Callable[[float], Stream]:
    """Nine corruptions, each with probability p. Black and white are each sample's own least and greatest value."""
    normal, specks, draws = _draw(stream, seeds, (1, *stream.values.shape[3:]), 13)
    *chances, hue, turn, left, top = draws.T[:, :, None, None, None, None]
    valid = stream.mask[:, :, None, None, None]
    low = torch.where(valid, stream.values, stream.values[:, :1]).amin(dim=(1, 2, 3, 4), keepdim=True)
    span = torch.where(valid, stream.values, stream.values[:, :1]).amax(dim=(1, 2, 3, 4), keepdim=True) - low
    clean = (stream.values - low) / span.clamp_min(1e-12)

    def corrupted(level: float) -> Stream:
        grey, dull, invert, tint, speckle, grain, rotate, flip, crop = (chance < level for chance in chances)
        x = torch.where(grey, clean.mean(dim=2, keepdim=True), clean)
        x = torch.where(dull, (x + x.mean(dim=(2, 3, 4), keepdim=True)) / 2, x)
        x = torch.where(invert, 1 - x, x)
        if x.shape[2] == 3:
            primary = one_hot((3 * hue.flatten()).long(), 3)[:, None, :, None, None]
            x = torch.where(tint, 0.7 * x + 0.3 * primary, x)
        x = torch.where(speckle & (specks < level), (specks < level / 2).to(x.dtype), x)
        x = torch.where(grain, (x + level * normal).clamp(0, 1), x)
        angle, zoom, mirror = rotate * (2 * turn - 1) * math.radians(20), 1 - 0.2 * crop, 1 - 2.0 * flip
        cos, sin = zoom * angle.cos(), zoom * angle.sin()
        shifts = [0.2 * crop * (2 * each - 1) for each in (left, top)]
        maps = torch.cat([mirror * cos, -sin, shifts[0], mirror * sin, cos, shifts[1]], dim=1).view(-1, 2, 3)
        flat = x.flatten(1, 2)
        moved = grid_sample(flat, affine_grid(maps, list(flat.shape), align_corners=False), align_corners=False)
        x = torch.where(rotate | flip | crop, moved.view_as(x), x)
        return stream.with_values(torch.where(valid, stream.values + (x - clean) * span, 0))

    return corrupted


def misspell(words: Sequence[str], seed: int, level: float) -> list[str]:
    """Each word of five or more characters gets, with probability p, one typo."""
    rng = random.Random(seed)
    drafts = [(word, rng.random(), _typo(word, rng)) for word in words]
    return [typo if chance < level else word for word, chance, typo in drafts]


def _typo(word: str, rng: random.Random) -> str:
    if len(word) < _SHORTEST_MISSPELT:
        return word
    letters, kind, at = list(word), rng.randrange(5), rng.randrange(1, len(word) - 1)
    if kind == 0:
        at = min(at, len(word) - 3)
        letters[at : at + 2] = letters[at + 1], letters[at]
    elif kind == 1:
        letters[1:-1] = rng.sample(letters[1:-1], len(word) - 2)
    elif kind == 2:
        near = rng.choice(_NEIGHBOURS.get(word[at].lower(), word[at]))
        letters[at] = near.upper() if word[at].isupper() else near
    else:
        letters[at] = word[at] * (2 if kind == 3 else 0)
    return "".join(letters)
