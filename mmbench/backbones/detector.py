"""OWL-ViT, an open-vocabulary detector: every patch gives a box, and a vector to compare with a text."""

from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from mmbench.backbones.loading import load_tokenizer, loading, whole_model
from mmbench.backbones.text_towers import Text
from mmbench.backbones.towers import ImageTower, Tower


class OwlVision(ImageTower):
    cpu_batch = 2

    def __init__(self, model: Any, processor: Any) -> None:
        config = model.config.vision_config
        resample = Image.Resampling(int(processor.resample))
        super().__init__((config.image_size,) * 2, processor.image_mean, processor.image_std, resample=resample)
        self.model, self.width, self.token_width = model, model.config.projection_dim, config.hidden_size

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        patches, output = self.model.image_embedder(pixel_values=self.normalise(values))
        return self.model.owlvit.visual_projection(output.pooler_output), patches.flatten(1, 2), None

    def with_detections(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        pooled, patches, _ = self(values, lengths)
        head, patches = self.model.class_head, patches.float()
        with torch.autocast(values.device.type, enabled=False):  # half precision would round a box to a 256th
            scale = nn.functional.elu(head.logit_scale(patches)) + 1
            vectors = nn.functional.normalize(head.dense0(patches), dim=2)
            centres, sides = self.model.box_predictor(patches, patches).split(2, dim=2)
            boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=2)
            return pooled, torch.cat([scale * vectors, scale * head.logit_shift(patches), boxes], dim=2), None


def load_owlvit(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    """The weights stay float32, and autocast applies any lower precision. Held in bfloat16, it loses accuracy."""
    with loading(folder):
        model = whole_model(transformers.OwlViTForObjectDetection, folder, torch.float32)
        inner, positions = model.owlvit, model.config.text_config.max_position_embeddings
        words = Text(
            inner.text_model, inner.text_projection, model.config.projection_dim, load_tokenizer(folder), positions
        )
        return {"text": words, "image": OwlVision(model, transformers.OwlViTImageProcessorPil.from_pretrained(folder))}
