"""The sound towers of Whisper and CLAP, around their transformers models."""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from mmbench.backbones.blocks import LORA_TARGETS
from mmbench.backbones.towers import AudioTower, Part
from mmbench.ops import masked_mean, prefix_mask


class WhisperAudio(AudioTower):
    """The mean of the encoder's states over the real sound, leaving out the padding to 30 s."""

    lora_targets = LORA_TARGETS

    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__()
        self.model, self.extractor = model, extractor
        self.width = self.token_width = model.config.d_model
        self.sample_rate, self.window = extractor.sampling_rate, extractor.n_samples

    def prepare(self, sound: np.ndarray) -> Part:
        mel = self.extractor(sound, sampling_rate=self.sample_rate, return_tensors="pt")["input_features"][0]
        return Part(mel, math.ceil(len(sound) / self.window * self.model.config.max_source_positions))

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tokens = self.model(values.to(self.model.dtype)).last_hidden_state
        mask = prefix_mask(lengths, tokens.shape[1])
        return masked_mean(tokens, mask), tokens, mask


class ClapAudio(AudioTower):
    lora_targets = LORA_TARGETS

    def __init__(self, model: Any, projection: nn.Module, width: int, extractor: Any) -> None:
        super().__init__()
        self.model, self.projection, self.extractor = model, projection, extractor
        self.width, self.token_width = width, model.config.hidden_size
        self.sample_rate, self.window = extractor.sampling_rate, extractor.nb_max_samples

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its pretrained statistics, or a clip's vector would depend on the rest of its batch."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def prepare(self, sound: np.ndarray) -> Part:
        # A window never needs cutting, so the extractor's random crop is never taken.
        layout = "fusion" if self.model.config.enable_fusion else "rand_trunc"
        mel = self.extractor(sound, truncation=layout, sampling_rate=self.sample_rate, return_tensors="pt")
        return Part(mel["input_features"][0].float())

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        is_longer = torch.zeros(len(values), 1, dtype=torch.bool, device=values.device)
        output = self.model(input_features=values.to(self.model.dtype), is_longer=is_longer)
        # The last state is (P, width, frequency, time).
        return self.projection(output.pooler_output), output.last_hidden_state.mean(dim=2).mT, None
