"""A tower is one encoder together with its preprocessing, so the two cannot drift apart.

It encodes *parts*: one text, one frame, or one window of sound. A clip is a list of parts.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mmbench.backbones.tops import Top
from mmbench.errors import UsageError

_PADDING = (124, 116, 104)  # ImageNet's mean colour, which normalises to about zero


class Part(NamedTuple):
    values: Tensor
    length: int = 0  # how much of `values` is not padding, in the tower's own unit
    truncated: bool = False


class Tower(nn.Module):
    width: int  # of the pooled vector
    token_width: int
    gives_tokens = True  # False if its `forward` has only the pooled vector to offer
    lora_targets: tuple[str, ...] = ()  # names of the linear layers that LoRA adapts
    cpu_batch = 8  # parts in one pass on a CPU, where small batches are fastest because they stay in cache
    halvings = 0  # how often that did not fit in memory

    @property
    def blocks(self) -> Sequence[nn.Module]:
        """The transformer blocks, for deep prompts. Each takes the states as its first argument, and returns them."""
        raise UsageError(f"{type(self).__name__} gives no access to its blocks, so it cannot be prompted.")

    def batch_size(self, device: torch.device) -> int:
        return max(1, self.cpu_batch * (1 if device.type == "cpu" else 8) >> self.halvings)

    def collate(self, parts: Sequence[Part]) -> Tensor:
        return torch.stack([part.values for part in parts])

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return pooled vectors (P, width), tokens (P, L, token_width) and a mask (P, L), or None for all."""
        raise NotImplementedError

    def vectors(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        """The pooled vectors alone, which may take less work."""
        return self(values, lengths)[0]


class TextTower(Tower):
    pad_id: int = 0
    cpu_batch = 32
    # For prompts: the most tokens, how many markers come before and after the words, and the factor on cosines.
    max_length: int
    markers = (0, 0)
    logit_scale = 100.0
    logit_bias: float | None = None  # of a model that was trained with the sigmoid loss

    @property
    def word_embedding(self) -> nn.Embedding:
        raise UsageError(f"{type(self).__name__} gives no access to its word embedding, so it cannot be prompted.")

    def prepare(self, text: str) -> Part:
        """Token ids, cut to what the model holds."""
        raise NotImplementedError

    def prepare_words(self, words: Sequence[str], most_tokens: int | None) -> tuple[Part, Sequence[int | None]]:
        """Token ids, and the word that each belongs to. Only a spec with `encodes_words` promises this."""
        raise NotImplementedError

    def collate(self, parts: Sequence[Part]) -> Tensor:
        return pad_sequence([part.values for part in parts], batch_first=True, padding_value=self.pad_id)


class AudioTower(Tower):
    sample_rate: int
    window: int  # samples that one part holds
    cpu_batch = 4

    def prepare(self, sound: np.ndarray) -> Part:
        """The model's input for at most `window` samples of mono sound."""
        raise NotImplementedError


class ImageTower(Tower):
    """Parts stay 8-bit until they reach the device; `forward` starts with `normalise`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        size: tuple[int, int],
        mean: Sequence[float],
        std: Sequence[float],
        short_side: int | None = None,
        resample: Image.Resampling = Image.Resampling.BICUBIC,
    ) -> None:
        """`size` is (width, height). With `short_side` the model expects a centre crop, otherwise a squash."""
        super().__init__()
        self.size, self.short_side, self.resample = size, short_side, resample
        self.register_buffer("mean", torch.tensor(mean)[:, None, None] * 255, persistent=False)
        self.register_buffer("std", torch.tensor(std)[:, None, None] * 255, persistent=False)

    def prepare(self, picture: Image.Image, resize: str = "backbone") -> Part:
        if resize == "pad":
            left, top, width, height = padded_frame(picture.size, self.size[0])
            canvas = Image.new("RGB", self.size, _PADDING)
            canvas.paste(picture.resize((width, height), self.resample), (left, top))
            picture = canvas
        elif resize == "squash" or (resize == "backbone" and self.short_side is None):
            picture = picture.resize(self.size, self.resample)
        else:
            side, shortest = self.short_side or max(self.size), min(picture.size)
            picture = picture.resize(
                (picture.width * side // shortest, picture.height * side // shortest), self.resample
            )
            left, top = (picture.width - self.size[0]) // 2, (picture.height - self.size[1]) // 2
            picture = picture.crop((left, top, left + self.size[0], top + self.size[1]))
        return Part(torch.from_numpy(np.array(picture)))

    @property
    def entry(self) -> nn.Module:
        """The first module after the position codes are added. Visual prompts join the patches at its input.

        `forward` then gets None for `lengths`, and must pass its blocks no mask.
        """
        return self.blocks[0]

    def with_patches(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        """Like `forward`, but the tokens are the patches (P, L, width), in the pooled vector's space."""
        raise UsageError(f"{type(self).__name__} has no patch features in the space that it shares with text.")

    def top(self) -> Top:
        raise UsageError(f"{type(self).__name__} gives no access to its upper layers, so they cannot be replaced.")

    def trunk_states(self, values: Tensor) -> Tensor:
        """The (P, L, token_width) states that `top` starts from."""
        raise NotImplementedError

    def with_trunk(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        """Like `forward`, but the tokens are the trunk's states."""
        return self(values, lengths)[0], self.trunk_states(values), None

    def with_cells(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        """Like `forward`, but the tokens are exactly the last states of a square grid of patches, row by row."""
        raise UsageError(f"{type(self).__name__} has no feature map. Choose another backbone.")

    def maps(self, values: Tensor) -> list[Tensor]:
        """(P, C, h, w) feature maps, finest first: one, or three whose strides double."""
        return [as_map(self.with_cells(values, values.new_zeros(len(values)))[1])]

    def with_detections(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        """For a spec that `detects`. Each token is a vector, a shift, and a box as x1, y1, x2, y2 from 0 to 1.

        A box's logit for a text is the vector's dot product with the text's unit vector, plus the shift.
        """
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write the whole model that this tower belongs to, with its processor, as transformers reads them."""
        raise UsageError(f"{type(self).__name__} is no transformers model. Use --format torch.")

    def normalise(self, pixels: Tensor) -> Tensor:
        """(P, H, W, 3) bytes to (P, 3, H, W) floats."""
        return (pixels.permute(0, 3, 1, 2) - self.mean) / self.std


def as_map(cells: Tensor) -> Tensor:
    """(P, L, w) states of a square grid to (P, w, side, side)."""
    side = math.isqrt(cells.shape[1])
    return cells.unflatten(1, (side, side)).permute(0, 3, 1, 2)


def padded_frame(size: tuple[int, int], side: int) -> tuple[int, int, int, int]:
    """The left, top, width and height of a picture whose long side is scaled to a square canvas, and centred on it."""
    width, height = (max(1, round(length * side / max(size))) for length in size)
    return (side - width) // 2, (side - height) // 2, width, height
