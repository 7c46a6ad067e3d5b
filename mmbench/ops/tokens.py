"""Shortening token sequences."""

import torch
from torch import Tensor


def pool_tokens(tokens: Tensor, mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Average runs of valid tokens, in order, so that at most `count` remain: (B, L, w) to (B, count, w).

    Returns the tokens and their mask. A sequence that already fits is only moved to the front and padded.
    """
    length = mask.sum(dim=1, keepdim=True)
    slot = (mask.cumsum(dim=1) - 1) * length.clamp_max(count) // length.clamp_min(1)  # (B, L)
    member = (slot[:, None] == torch.arange(count, device=mask.device)[:, None]) & mask[:, None]  # (B, count, L)
    size = member.sum(dim=2, keepdim=True)
    return (member / size.clamp_min(1)).to(tokens.dtype) @ tokens, size[..., 0] > 0
