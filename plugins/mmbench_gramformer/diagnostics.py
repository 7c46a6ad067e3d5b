"""What the volume term does to attention: whether it sharpens it, outweighs the dot term, or ignores the query."""

import torch
from torch import Tensor

from mmbench_gramformer.attention import AttentionMaps


def describe_attention(
    maps: AttentionMaps, beta: float, query_mask: Tensor, key_padding_mask: Tensor, attn_mask: Tensor | None
) -> dict[str, Tensor]:
    """(B,) means over heads and over the queries that have a choice of keys. A sample with none gets NaN."""
    allowed = ~key_padding_mask[:, None, None] & query_mask[:, None, :, None]
    if attn_mask is not None:
        allowed = allowed & ~attn_mask[:, None]
    keys = allowed.sum(dim=3)

    def centred(term: Tensor) -> Tensor:
        return (term - (term * allowed).sum(dim=3, keepdim=True) / keys[..., None]) * allowed

    dot, volume, base = map(centred, (maps.dot, maps.volume, maps.base))
    spread = beta * volume.norm(dim=3)
    rows = {
        "attention_entropy": torch.special.entr(maps.weights).sum(dim=3) / keys.log(),
        "volume_share": spread / (spread + dot.norm(dim=3)),
        "volume_base_correlation": (volume * base).sum(dim=3) / (volume.norm(dim=3) * base.norm(dim=3)),
    }
    return {name: torch.where(keys > 1, values, torch.nan).nanmean(dim=(1, 2)) for name, values in rows.items()}
