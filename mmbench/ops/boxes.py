"""Boxes as (x1, y1, x2, y2) along the last axis. The other axes broadcast."""

import math

import torch
from torch import Tensor

_TINY = 1e-7


def box_iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, or 0 where neither has an area."""
    shared = (
        torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    ).clamp_min(0)
    shared = shared[..., 0] * shared[..., 1]
    (first_w, first_h), (second_w, second_h) = _sides(first), _sides(second)
    return shared / (first_w * first_h + second_w * second_h - shared).clamp_min(_TINY)


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU (Zheng et al., AAAI 2020), for boxes in pixels: the IoU less terms for distance and for unlike shape."""
    iou = box_iou(first, second)
    hull = torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(first[..., :2], second[..., :2])
    apart = (first[..., :2] + first[..., 2:] - second[..., :2] - second[..., 2:]) / 2
    angles = [torch.atan(width / height.clamp_min(_TINY)) for width, height in (_sides(first), _sides(second))]
    unlike = (2 / math.pi * (angles[0] - angles[1])).square()
    weight = (unlike / (1 - iou + unlike).clamp_min(_TINY)).detach()
    return iou - apart.square().sum(dim=-1) / hull.square().sum(dim=-1).clamp_min(_TINY) - weight * unlike


def _sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
