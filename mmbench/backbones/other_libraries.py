"""Models in the formats of timm and open_clip. Each library comes with an extra, and both need torchvision."""

import importlib
import json
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor, nn

from mmbench.backbones.loading import loading
from mmbench.backbones.towers import ImageTower, Part, TextTower, Tower
from mmbench.errors import UsageError


class _Pictures(ImageTower):
    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its pretrained statistics, since a pass holds only a few pictures."""
        return super().train(mode and not any("BatchNorm" in type(each).__name__ for each in self.modules()))

    def _inputs(self, values: Tensor) -> Tensor:
        return self.normalise(values).to(next(self.parameters()).dtype)


class TimmImage(_Pictures):
    """Its vector is what its classifier would get."""

    def __init__(self, model: Any, settings: dict[str, Any]) -> None:
        _, height, width = settings["input_size"]
        short_side = None if settings["crop_mode"] == "squash" else int(max(height, width) / settings["crop_pct"])
        resample = Image.Resampling[settings["interpolation"].upper()]
        super().__init__((width, height), settings["mean"], settings["std"], short_side, resample)
        self.model, self.width, self.token_width = model, model.head_hidden_size, model.num_features
        linear = {name.rpartition(".")[2] for name, each in model.named_modules() if isinstance(each, nn.Linear)}
        self.lora_targets = tuple(sorted(linear & {"qkv", "q_proj", "v_proj"}))

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        tokens = states = self.model.forward_features(self._inputs(values))
        if states.ndim == 4:
            channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
            tokens = states.flatten(1, 2) if channels_last else states.flatten(2).mT
        return self.model.forward_head(states, pre_logits=True), tokens, None

    def with_cells(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        pooled, tokens, _ = self(values, lengths)
        return pooled, tokens[:, getattr(self.model, "num_prefix_tokens", 0) :], None


class OpenClipImage(_Pictures):
    gives_tokens = False

    def __init__(self, model: Any, settings: dict[str, Any], width: int) -> None:
        size = settings["size"]
        high, wide = (size, size) if isinstance(size, int) else size
        if settings["resize_mode"] not in ("shortest", "squash"):
            raise ValueError(f"its resize_mode, {settings['resize_mode']}, is not supported")
        short_side = None if settings["resize_mode"] == "squash" else max(high, wide)
        resample = Image.Resampling[settings["interpolation"].upper()]
        super().__init__((wide, high), settings["mean"], settings["std"], short_side, resample)
        self.model, self.width, self.token_width = model, width, width

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        pooled = self.model(self._inputs(values))
        return pooled, pooled[:, None], None


class OpenClipText(TextTower):
    gives_tokens = False

    def __init__(self, model: Any, tokenizer: Any, width: int) -> None:
        super().__init__()
        self.model, self.tokenizer, self.width, self.token_width = model, tokenizer, width, width
        self.max_length, self.logit_scale = tokenizer.context_length, model.logit_scale.exp().item()
        self.logit_bias = None if model.logit_bias is None else model.logit_bias.item()

    def prepare(self, text: str) -> Part:
        """Its tokenisers pad to the full length. A text that fits begins alike if they are given more room."""
        ids, roomy = (self.tokenizer([text], context_length=self.max_length + more)[0] for more in (0, 1))
        return Part(ids, len(ids), truncated=not torch.equal(ids, roomy[:-1]))

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        pooled = self.model.encode_text(values)
        return pooled, pooled[:, None], None


def load_timm(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    timm = _library("timm")
    with loading(folder):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).to(dtype)
        return {"image": TimmImage(model, timm.data.resolve_model_data_config(model))}


def load_open_clip(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    open_clip = _library("open_clip")
    with loading(folder):
        settings = json.loads((folder / "open_clip_config.json").read_bytes())
        if "trust_remote_code" in json.dumps(settings):
            raise ValueError("its configuration asks to run code")
        model, width = open_clip.create_model(f"local-dir:{folder}"), settings["model_cfg"]["embed_dim"]
        pictures = OpenClipImage(model.visual.to(dtype), open_clip.get_model_preprocess_cfg(model), width)
        del model.visual
        words = OpenClipText(model, open_clip.get_tokenizer(f"local-dir:{folder}"), width)
        return {"text": words.to(dtype), "image": pictures}


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, RuntimeError) as error:
        raise UsageError(
            f"This backbone needs {name}, which the extra `{name.replace('_', '-')}` installs, and a torchvision that "
            f"matches your build of torch. Importing it failed: {error}."
        ) from error
