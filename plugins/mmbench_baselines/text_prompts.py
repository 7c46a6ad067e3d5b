"""Prompts in the text tower only: CoOp and CoCoOp (Zhou, Yang, Loy and Liu, 2022), and KgCoOp (Yao et al., 2023).

The papers use CLIP. With SigLIP, the context is as long as its tokeniser makes the starting words.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from mmbench import (
    Classes,
    ClassificationBatch,
    ClassificationContext,
    ClassificationMethod,
    Images,
    PromptOptions,
    TextPrompt,
)
from mmbench.ops import anchor_loss


class Coop(ClassificationMethod):
    def __init__(self, options: PromptOptions, context: ClassificationContext) -> None:
        super().__init__(options, context)
        self.prompt = TextPrompt(context.towers, options.context, options.tokens, getattr(options, "depth", 1))

    def embed_classes(self, classes: Classes) -> Tensor:
        return self.prompt(classes.names)

    def logits(self, images: Images, embedded: Tensor) -> Tensor:
        return self.context.towers.scale * images.features @ embedded.T

    def loss(self, batch: ClassificationBatch) -> Tensor:
        return self.cross_entropy(batch)


class KgCoop(Coop):
    def loss(self, batch: ClassificationBatch) -> Tensor:
        texts, anchors = self.embed_classes(batch.classes), batch.classes.features
        if template := self.options.template:
            anchors = normalize(
                self.context.towers.plain_texts([template.replace("{}", n) for n in batch.classes.names])
            )
        drift = anchor_loss(texts, anchors)
        self.log(anchor=drift)
        return cross_entropy(self.logits(batch.images, texts), batch.labels) + self.options.anchor * drift


class Cocoop(Coop):
    """Each image shifts the context, so every pair of an image and a class takes a text pass."""

    def __init__(self, options: PromptOptions, context: ClassificationContext) -> None:
        super().__init__(options, context)
        hidden, width = max(1, context.width // 16), self.prompt.context.shape[1]
        self.meta_net = nn.Sequential(nn.Linear(context.width, hidden), nn.ReLU(), nn.Linear(hidden, width))

    def embed_classes(self, classes: Classes) -> Any:
        return classes.names

    def logits(self, images: Images, embedded: Any) -> Tensor:
        texts = self.prompt(embedded, shift=self.meta_net(images.features))  # (B, C, D)
        return self.context.towers.scale * torch.einsum("bd,bcd->bc", images.features, texts)
