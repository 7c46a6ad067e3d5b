"""Cosine scores and contrastive losses."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from mmbench.ops.precision import full_precision


def mean_cosine(anchor: Tensor, *others: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean dot product of each anchor with a candidate's present modalities, shaped like `gram_volume`.

    For unit vectors that is the mean cosine. A candidate with no modality at all scores -1, the lowest cosine.
    """
    with full_precision(anchor, *others) as (anchor, *vectors):
        stacked = torch.stack(vectors, dim=1)  # (N, k - 1, d)
        if mask is None:
            return anchor @ stacked.mean(dim=1).T
        count = mask.sum(dim=1)
        mean = torch.where(mask[..., None], stacked, 0).sum(dim=1) / count.clamp_min(1)[:, None]
        return (anchor @ mean.T).masked_fill_(count == 0, -1)


def contrastive_loss(
    logits: Tensor,
    smoothing: float = 0.0,
    groups: Tensor | None = None,
    column_logits: Tensor | None = None,
    present: Tensor | None = None,
) -> Tensor:
    """The mean of the row-wise and column-wise cross-entropy of (B, B) logits, with the targets on the diagonal.

    Pairs with equal `groups`, such as two clips with one caption, are not each other's negatives.
    Smoothing is spread evenly over the match and its negatives. `column_logits` stands in for `logits` in the
    column-wise half, for methods that route the two gradients differently. Pairs that are False in `present` (B,)
    are left out; if all are, the loss is 0.
    """
    with full_precision(logits, logits if column_logits is None else column_logits) as (logits, by_column):
        allowed = torch.eye(len(logits), dtype=torch.bool, device=logits.device)
        negatives = True if groups is None else groups[:, None] != groups
        allowed |= negatives if present is None else present[:, None] & present & negatives
        log_p = torch.stack([logits, by_column.T]).masked_fill(~allowed, -torch.inf).log_softmax(dim=2)  # (2, B, B)
        match = log_p.diagonal(dim1=1, dim2=2)
        spread = log_p.masked_fill(~allowed, 0).sum(dim=2) / allowed.sum(dim=1)
        loss = -((1 - smoothing) * match + smoothing * spread).mean()
        # A pair without negatives adds nothing, so only the count is left to mend.
        return loss if present is None else loss * len(present) / present.sum().clamp_min(1)


def sigmoid_loss(logits: Tensor, groups: Tensor | None = None) -> Tensor:
    """SigLIP's loss on (B, B) logits: every pair's binary cross-entropy, summed and divided by B."""
    with full_precision(logits) as (logits,):
        match = torch.eye(len(logits), dtype=torch.bool, device=logits.device)
        errors = -logsigmoid(torch.where(match, logits, -logits))
        return (errors if groups is None else errors * (match | (groups[:, None] != groups))).sum() / len(logits)


class LogitScale(nn.Module):
    """The learned factor on cosines, and for the sigmoid loss their bias.

    They start at `pretrained`, the backbone's own, where that fits the loss, and else as in CLIP or SigLIP. The factor
    is capped at 100, or at its start if that is higher.
    """

    def __init__(self, sigmoid: bool, pretrained: tuple[float, float | None] | None) -> None:
        super().__init__()
        scale, bias = pretrained or (1 / 0.07, None)
        if sigmoid and bias is None:
            scale, bias = 10.0, -10.0
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale)))
        self.bias = nn.Parameter(torch.tensor(bias)) if sigmoid else None
        self._most = math.log(max(100, scale))

    def forward(self, cosines: Tensor) -> Tensor:
        logits = self.log_scale.exp() * cosines
        return logits if self.bias is None else logits + self.bias

    def cap(self) -> None:
        """For `after_step`."""
        self.log_scale.clamp_(0, self._most)


def anchor_loss(features: Tensor, anchors: Tensor) -> Tensor:
    """KgCoOp's term: one minus the mean cosine of (N, d) unit features with their own unit anchors."""
    with full_precision(features, anchors) as (features, anchors):
        return 1 - (features * anchors).sum(dim=1).mean()
