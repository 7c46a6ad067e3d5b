"""GAPL (reconstruction), after Chen, Wang, Duan and Deng, arXiv 2604.03980.

The authors describe text prompts, a descriptor of Gram matrices that modulates the text features, and a contextual
modulator. No equation, setting or code is public: every formula here is ours, and docs/gapl.md states them.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mmbench import Classes, ClassificationBatch, ClassificationContext, ClassificationMethod, Images, TextPrompt
from mmbench.ops import anchor_loss
from mmbench_gapl.options import GaplOptions
from mmbench_gapl.streams import ContextualStream, GramStream


class Gapl(ClassificationMethod):
    def __init__(self, options: GaplOptions, context: ClassificationContext) -> None:
        super().__init__(options, context)
        self.prompt = TextPrompt(context.towers, options.context, options.tokens)
        # Both are drawn in every arm, so that arms with one seed start alike in whatever they share.
        contextual, gram = (
            ContextualStream(context.width, options.queries),
            GramStream(context.width, options.descriptor),
        )
        self.contextual, self.gram = contextual if options.contextual else None, gram if options.gram else None
        self.names = ["global", *["gram"] * options.gram, *["contextual"] * options.contextual]
        self.mixture = nn.Parameter(torch.zeros(len(self.names))) if len(self.names) > 1 else None

    def embed_classes(self, classes: Classes) -> Tensor:
        return self.prompt(classes.names)

    def streams(self, images: Images, texts: Tensor) -> dict[str, Tensor]:
        scale = self.context.towers.scale
        logits = {"global": scale * images.features @ texts.T}
        if self.gram:
            described = images.others if self.options.shuffle else images
            logits["gram"] = scale * self.gram(images.features, described.patches, texts)
        if self.contextual:
            logits["contextual"] = scale * self.contextual(images.patches, texts, scale)
        return logits

    def logits(self, images: Images, embedded: Tensor) -> Tensor:
        return self._fused(self.streams(images, embedded))

    def parts(self, images: Images, embedded: Tensor) -> dict[str, Tensor]:
        return self.streams(images, embedded)

    def loss(self, batch: ClassificationBatch) -> Tensor:
        texts = self.embed_classes(batch.classes)
        streams = self.streams(batch.images, texts)
        loss = cross_entropy(self._fused(streams), batch.labels)
        if self.mixture is not None:  # a lone stream's own loss would only repeat the first term
            loss = loss + torch.stack([cross_entropy(each, batch.labels) for each in streams.values()]).mean()
        drift = anchor_loss(texts, batch.classes.features)
        self.log(cross_entropy=loss, anchor=drift)
        return loss + self.options.anchor * drift

    def diagnose(self) -> dict[str, float]:
        shares = [1.0] if self.mixture is None else self.mixture.softmax(dim=0).tolist()
        found = {f"weight_{name}": share for name, share in zip(self.names, shares, strict=True)}
        return found | {"parameters": sum(parameter.numel() for parameter in self.parameters())}

    def _fused(self, streams: dict[str, Tensor]) -> Tensor:
        if self.mixture is None:
            return streams["global"]
        return torch.stack(list(streams.values()), dim=2) @ self.mixture.softmax(dim=0)
