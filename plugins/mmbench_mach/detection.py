"""The detection loss: task-aligned assignment, then BCE, CIoU and the distribution focal loss. Units are pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mmbench.ops import complete_iou
from mmbench_mach.network import cell_centres

_CLAIMED = 10
_WEIGHTS = {"box": 7.5, "cls": 0.5, "dfl": 1.5}


class Anchors(NamedTuple):
    centres: Tensor  # (A, 2), level by level and row by row
    strides: Tensor  # (A, 1)

    @classmethod
    def of(cls, grids: Sequence[Sequence[int]], side: float) -> Anchors:
        strides = [torch.full((height * across, 1), side / across) for height, across in grids]
        return cls(torch.cat([side * cell_centres(grid) for grid in grids]), torch.cat(strides))


def decode(box_logits: Tensor, anchors: Anchors) -> Tensor:
    """(..., A, 4, bins) to boxes. Each side's distance from its cell's centre is the mean of its bins."""
    bins = torch.arange(box_logits.shape[-1], dtype=box_logits.dtype, device=box_logits.device)
    distances = (box_logits.softmax(dim=-1) @ bins) * anchors.strides
    return torch.cat([anchors.centres - distances[..., :2], anchors.centres + distances[..., 2:]], dim=-1)


@torch.no_grad()
def assign(scores: Tensor, boxes: Tensor, anchors: Anchors, true: Tensor, meant_by: Tensor) -> tuple[Tensor, Tensor]:
    """For each cell (B, A), the true box that it serves and its target, which is 0 if it serves none."""
    inside = (_distances(true[:, :, None], anchors.centres) > 0).all(dim=3) & (meant_by >= 0)[:, :, None]  # (B, G, A)
    overlap = complete_iou(true[:, :, None], boxes[:, None]).clamp_min(0) * inside
    merit = scores.take_along_dim(meant_by.clamp_min(0)[:, :, None], dim=1).sigmoid().sqrt() * overlap**6
    best = merit.topk(min(_CLAIMED, merit.shape[2]), dim=2).indices
    claims = torch.zeros_like(inside).scatter_(2, best, True) & (merit > 0)
    count = claims.sum(dim=1)
    served = torch.where(count > 1, overlap.argmax(dim=1), claims.byte().argmax(dim=1))
    kept = torch.zeros_like(inside).scatter_(1, served[:, None], (count > 0)[:, None])
    merit, overlap = merit * kept, overlap * kept
    return served, (merit * overlap.amax(dim=2, keepdim=True) / (merit.amax(dim=2, keepdim=True) + 1e-9)).sum(dim=1)


def detection_losses(
    scores: Tensor, box_logits: Tensor, anchors: Anchors, true: Tensor, meant_by: Tensor, asked: Tensor | None = None
) -> dict[str, Tensor]:
    """The weighted terms, for scores (B, N, A), box logits (B, A, 4, bins) and true boxes (B, G, 4).

    `meant_by` (B, G) has each box's expression, or -1 for padding. `asked` (B, N) is False for padded expressions.
    """
    boxes = decode(box_logits, anchors)
    served, target = assign(scores, boxes, anchors, true, meant_by)
    targets = torch.zeros_like(scores).scatter_(1, meant_by.clamp_min(0).gather(1, served)[:, None], target[:, None])
    weight = None if asked is None else asked[:, :, None].to(scores.dtype)
    own = true.take_along_dim(served[:, :, None], dim=1)
    bins = torch.arange(box_logits.shape[3], device=scores.device)
    sides = (_distances(own, anchors.centres) / anchors.strides).clamp(0, len(bins) - 1.01)
    # Each distance is shared between the two bins around it.
    spread = (1 - (sides[..., None] - bins).abs()).clamp_min(0)
    terms = {
        "box": (target * (1 - complete_iou(boxes, own))).sum(),
        "cls": binary_cross_entropy_with_logits(scores, targets, weight, reduction="sum"),
        "dfl": -(target * (spread * box_logits.log_softmax(dim=3)).sum(dim=3).mean(dim=2)).sum(),
    }
    return {name: _WEIGHTS[name] * term / target.sum().clamp_min(1) for name, term in terms.items()}


def _distances(boxes: Tensor, centres: Tensor) -> Tensor:
    return torch.cat([centres - boxes[..., :2], boxes[..., 2:] - centres], dim=-1)
