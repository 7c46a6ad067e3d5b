"""Models that serve one side only, as in mACH: convolutional networks for pictures, and Qwen3 for text."""

import json
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn

from mmbench.backbones.loading import load_tokenizer, loading, whole_model
from mmbench.backbones.text_towers import Text
from mmbench.backbones.towers import ImageTower, Tower
from mmbench.ops import prefix_mask


class Convolutional(ImageTower):
    """Its maps are those of its last three stages, at strides 8, 16 and 32. Its vector is the last one's mean."""

    cpu_batch = 2

    def __init__(self, model: Any, settings: dict[str, Any]) -> None:
        super().__init__((224, 224), settings["image_mean"], settings["image_std"])
        self.model = model.to(memory_format=torch.channels_last)
        self.width = self.token_width = model.config.hidden_sizes[-1]

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its pretrained statistics and no path is dropped, since a pass holds only a few pictures."""
        return super().train(False)

    def maps(self, values: Tensor) -> list[Tensor]:
        return list(
            self.model(self.normalise(values).to(self.model.dtype), output_hidden_states=True).hidden_states[-3:]
        )

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        tokens = self.maps(values)[-1].flatten(2).mT
        return tokens.mean(dim=1), tokens, None


class CausalText(Text):
    """Only its last token has seen the whole text, so that is its vector. No token sees the padding behind it."""

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mask = prefix_mask(lengths, values.shape[1])
        tokens = self.model(input_ids=values, use_cache=False).last_hidden_state
        return tokens[torch.arange(len(tokens), device=tokens.device), lengths - 1], tokens, mask


def load_convolutional(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    with loading(folder):
        # Only its statistics are needed, and DINOv3's own processor would need torchvision.
        settings = json.loads((folder / "preprocessor_config.json").read_bytes())
        return {"image": Convolutional(whole_model(transformers.AutoModel, folder, dtype), settings)}


def load_qwen3(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    with loading(folder):
        model = whole_model(transformers.AutoModel, folder, dtype)
        model = getattr(model, "language_model", model)
        return {"text": CausalText(model, nn.Identity(), model.config.hidden_size, load_tokenizer(folder), 512)}
