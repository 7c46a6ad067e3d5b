"""Grounding baselines: two floors that ignore the text, a detector, and a ranking of its boxes by their crops."""

import random

import torch
from torch import Tensor

from mmbench import Expressions, GroundingBatch, GroundingContext, GroundingMethod, Pictures
from mmbench.ops import box_iou
from mmbench_baselines.grounding_options import CropRankOptions, MeanBoxOptions


class WholeImage(GroundingMethod):
    def predict(self, pictures: Pictures, expressions: Expressions) -> Tensor:
        sizes = pictures.sizes[expressions.owners]
        return torch.cat([torch.zeros_like(sizes), sizes], dim=1)


class MeanBox(GroundingMethod):
    """The mean training box, relative to its picture's size. Each sentence counts once."""

    box: Tensor

    def __init__(self, options: MeanBoxOptions, context: GroundingContext) -> None:
        super().__init__(options, context)
        self.register_buffer("box", torch.zeros(4))

    def fit(self, train: GroundingBatch, validation: GroundingBatch) -> None:
        self.box.copy_((train.boxes / train.pictures.sizes.repeat(1, 2)[:, None])[train.meant_by >= 0].mean(dim=0))

    def predict(self, pictures: Pictures, expressions: Expressions) -> Tensor:
        return self.box * pictures.sizes[expressions.owners].repeat(1, 2)


class OwlVit(GroundingMethod):
    """OWL-ViT (Minderer et al., ECCV 2022): the box with the highest logit, with no threshold."""

    def predict(self, pictures: Pictures, expressions: Expressions) -> Tensor:
        boxes, logits = pictures.detect(expressions)
        return boxes[expressions.owners, logits.argmax(dim=1)]


class CropRank(GroundingMethod):
    """The candidate whose crop has the highest cosine with the expression. A crop shows nothing of its position."""

    options: CropRankOptions

    def predict(self, pictures: Pictures, expressions: Expressions) -> Tensor:
        candidates = self._candidates(pictures, expressions)
        counts = [len(own) for own in candidates]
        if self.options.pick == "random":
            keys = (
                f"{self.context.seed} {text} {own.tolist()}"
                for text, own in zip(expressions.texts, candidates, strict=True)
            )
            picks = [random.Random(key).randrange(count) for key, count in zip(keys, counts, strict=True)]
        else:
            owners = expressions.owners.repeat_interleave(torch.tensor(counts, device=expressions.owners.device))
            crops = pictures.crops(torch.cat(candidates), owners).split(counts)
            picks = [int((own @ text).argmax()) for own, text in zip(crops, expressions.features.pooled, strict=True)]
        return torch.stack([own[pick] for own, pick in zip(candidates, picks, strict=True)])

    def _candidates(self, pictures: Pictures, expressions: Expressions) -> list[Tensor]:
        """The true boxes if the protocol offers them, and else the detector's best that do not overlap much."""
        if pictures.candidates is not None:
            return [pictures.candidates[owner] for owner in expressions.owners.tolist()]
        boxes, logits = pictures.detect(expressions)
        boxes, chosen = boxes[expressions.owners], []
        for _ in range(self.options.proposals):
            chosen.append(best := boxes.take_along_dim(logits.argmax(dim=1)[:, None, None], dim=1))
            logits = logits.masked_fill(box_iou(boxes, best) >= self.options.overlap, -torch.inf)
        return list(torch.cat(chosen, dim=1))
