"""`tiny`: three small towers that learn from scratch in seconds, for demos, tests and new methods."""

import re
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mmbench.backbones.tops import Block, ClassTokenTop
from mmbench.backbones.towers import AudioTower, ImageTower, Part, TextTower, Tower
from mmbench.ops import masked_mean, prefix_mask

WIDTH = 64


class Trunk(nn.Module):
    """Positions, one transformer block, and a mean over the valid tokens."""

    def __init__(self, positions: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(positions, WIDTH) * 0.1)
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True, norm_first=True)
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Without `lengths` every token is valid, and the block gets no mask, so prompts may join them."""
        mask = (
            torch.ones_like(tokens[..., 0], dtype=torch.bool)
            if lengths is None
            else prefix_mask(lengths, tokens.shape[1])
        )
        padding = None if lengths is None else ~mask
        tokens = self.norm(self.block(tokens + self.positions[: tokens.shape[1]], src_key_padding_mask=padding))
        return masked_mean(tokens, mask), tokens, mask


class TinyText(TextTower):
    """Words are hashed, so there is no vocabulary to fit or to store."""

    width = token_width = WIDTH
    cpu_batch = 1024
    buckets, max_length, logit_scale = 4096, 64, 20.0

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(self.buckets, WIDTH)
        nn.init.normal_(self.words.weight, std=0.1)
        self.trunk = Trunk(self.max_length)

    @property
    def word_embedding(self) -> nn.Embedding:
        return self.words

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return [self.trunk.block]

    def prepare(self, text: str) -> Part:
        words = re.findall(r"\w+", text.casefold()) or [text]
        return self._hashed(words, self.max_length)

    def prepare_words(self, words: Sequence[str], most_tokens: int | None) -> tuple[Part, Sequence[int | None]]:
        part = self._hashed([word.casefold() for word in words], min(self.max_length, most_tokens or self.max_length))
        return part, range(part.length)

    def _hashed(self, words: Sequence[str], most: int) -> Part:
        ids = [zlib.crc32(word.encode()) % self.buckets for word in words[:most]]
        return Part(torch.tensor(ids), len(ids), len(words) > len(ids))

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.trunk(self.words(values), lengths)


class TinyImage(ImageTower):
    """A convolutional stem turns 32 x 32 pixels into 4 x 4 tokens."""

    width = token_width = WIDTH
    cpu_batch = 1024

    def __init__(self) -> None:
        super().__init__((32, 32), mean=[0.5] * 3, std=[0.5] * 3)
        stages = [
            nn.Sequential(nn.Conv2d(before, after, 3, stride=2, padding=1), nn.GroupNorm(4, after), nn.ReLU())
            for before, after in ((3, 16), (16, 32), (32, WIDTH))
        ]
        self.stem = nn.Sequential(*stages)
        self.trunk = Trunk(16)

    def forward(self, values: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        tokens = self.stem(self.normalise(values)).flatten(2).mT
        return self.trunk(tokens, None if lengths is None else torch.full_like(lengths, tokens.shape[1]))

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return [self.trunk.block]

    def with_patches(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        pooled, tokens, _ = self(values, lengths)
        return pooled, tokens, None  # the pooled vector is their mean

    def maps(self, values: Tensor) -> list[Tensor]:
        return [self.stem(self.normalise(values))]

    def trunk_states(self, values: Tensor) -> Tensor:
        return self.stem(self.normalise(values)).flatten(2).mT + self.trunk.positions

    def top(self) -> ClassTokenTop:
        block = self.trunk.block

        def attend(states: Tensor, mask: Tensor | None) -> Tensor:
            normed = block.norm1(states)
            return states + block.self_attn(normed, normed, normed, attn_mask=mask, need_weights=False)[0]

        opened = Block(attend, nn.Sequential(block.norm2, block.linear1, nn.ReLU()), block.linear2)
        return ClassTokenTop(None, None, nn.Identity(), [opened], self.trunk.norm)


class TinyAudio(AudioTower):
    """A token is 128 ms: four frames of loudness in 32 frequency bands that widen with pitch."""

    width = token_width = WIDTH
    cpu_batch = 1024
    sample_rate, window = 16_000, 160_000
    frame, frames_per_token, bands = 512, 4, 32

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Linear(self.frames_per_token * self.bands, WIDTH)
        self.trunk = Trunk(-(-self.window // (self.frame * self.frames_per_token)))
        self.band_starts = np.arange(self.bands) + np.geomspace(1, self.frame / 2.5, self.bands).astype(int)

    def prepare(self, sound: np.ndarray) -> Part:
        padded = np.pad(sound, (0, -len(sound) % (self.frame * self.frames_per_token)))
        power = np.abs(np.fft.rfft(padded.reshape(-1, self.frame) * np.hanning(self.frame))) ** 2
        loudness = np.log10(1 + np.add.reduceat(power, self.band_starts, axis=1))
        tokens = torch.from_numpy(loudness.reshape(-1, self.frames_per_token * self.bands)).float()
        return Part(tokens, len(tokens))

    def collate(self, parts: Sequence[Part]) -> Tensor:
        return pad_sequence([part.values for part in parts], batch_first=True)

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.trunk(self.patches(values), lengths)


def load_tiny(folder: None, dtype: torch.dtype) -> dict[str, Tower]:
    """The weights stay float32; autocast applies any lower precision."""
    return {"text": TinyText(), "image": TinyImage(), "audio": TinyAudio()}
