"""Batches of sequences (B, T, w) that are padded at the back. A mask (B, T) is True at valid steps.

Every result depends on a sequence's own length alone, never on how far its batch is padded.
"""

import torch
from torch import Tensor


def prefix_mask(lengths: Tensor, size: int) -> Tensor:
    """The mask of sequences with these (B,) lengths, padded to `size` steps."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of the valid steps in at least float32, (B, w). An empty sequence gives zeros."""
    total = torch.where(mask[..., None], values, 0).sum(dim=1, dtype=torch.promote_types(values.dtype, torch.float32))
    return total / mask.sum(dim=1, keepdim=True).clamp_min(1)


def last_step(values: Tensor, mask: Tensor) -> Tensor:
    """The last valid step, (B, w). An empty sequence gives zeros."""
    last = values[torch.arange(len(values), device=values.device), mask.sum(dim=1) - 1]
    return torch.where(mask[:, :1], last, 0)


def resample_steps(values: Tensor, mask: Tensor, steps: int, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each sequence's valid steps, average-pooled or repeated to `steps`, or to its own of the (B,) `lengths`.

    Returns (B, steps, w) and its mask. The bins are those of `adaptive_avg_pool1d`. An empty sequence stays empty.
    """
    old = mask.sum(dim=1)[:, None, None]
    new = torch.full_like(old, steps) if lengths is None else lengths.clamp_min(1)[:, None, None]
    target, source = torch.arange(steps, device=mask.device)[:, None], torch.arange(mask.shape[1], device=mask.device)
    start, stop = target * old // new, ((target + 1) * old + new - 1) // new
    valid = (target < new) & (old > 0)
    member = (start <= source) & (source < stop) & valid  # (B, steps, T)
    weights = member.to(values.dtype) / (stop - start).clamp_min(1)
    return weights @ torch.where(mask[..., None], values, 0), valid[..., 0]


def sinusoid_positions(steps: int, width: int, device: torch.device | None = None) -> Tensor:
    """MulT's position code, (steps, width): counted from 1, all the sines and then all the cosines."""
    half = width // 2
    rates = 10_000 ** -(torch.arange(half, device=device) / max(1, half - 1))
    angles = torch.arange(1, steps + 1, device=device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos(), angles.new_zeros(steps, width % 2)], dim=1)


def future_mask(query_mask: Tensor, key_mask: Tensor) -> Tensor:
    """MulT's causal mask, (B, L, S): True where j > i + |S - L|, with each sample's own lengths."""
    lead = (key_mask.sum(dim=1) - query_mask.sum(dim=1)).abs()[:, None, None]
    i, j = (torch.arange(mask.shape[1], device=mask.device) for mask in (query_mask, key_mask))
    return j > i[:, None] + lead
