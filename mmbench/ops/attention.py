"""Ordinary cross-attention, and the handling of heads and masks that other kinds of attention share.

As in `nn.MultiheadAttention`, the masks here are True where attention is *forbidden*.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from mmbench.ops.dropout import dropout_factors


def split_heads(states: Tensor, heads: int) -> Tensor:
    """(B, T, E) to (B, H, T, E / H)."""
    return states.unflatten(2, (heads, -1)).transpose(1, 2)


def attention_bias(
    key_padding_mask: Tensor | None, attn_mask: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor | None, Tensor | None]:
    """What to add to (B, H, L, S) logits, and which queries have any key left. Both broadcast; None means no mask.

    `key_padding_mask` is (B, S) and `attn_mask` (L, S) or (B, L, S). A query with no key left gets no bias, since its
    softmax would be NaN: multiply its output by the second result.
    """
    forbidden = None if key_padding_mask is None else key_padding_mask[:, None, None]
    if attn_mask is not None:
        pairs = attn_mask[None, None] if attn_mask.ndim == 2 else attn_mask[:, None]
        forbidden = pairs if forbidden is None else forbidden | pairs
    if forbidden is None:
        return None, None
    alive = ~forbidden.all(dim=3, keepdim=True)
    return torch.zeros_like(forbidden, dtype=dtype).masked_fill_(forbidden & alive, -torch.inf), alive


def _written_out(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, dropout: float) -> Tensor:
    """Attention with the keys along the third axis, so that the narrow heads are never a product's last one."""
    scores = k @ (q * q.shape[3] ** -0.5).mT  # (B, H, S, L)
    weights = (scores if bias is None else scores.add_(bias.mT)).softmax(dim=2)
    return (v.mT @ (weights * dropout_factors(torch.empty_like(weights), dropout))).mT


class CrossAttention(nn.Module):
    """softmax(Q K^T / sqrt(D)) V over any number of contexts, joined in time."""

    def __init__(self, embed_dim: int, num_heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.num_heads, self.dropout = num_heads, dropout
        self.query, self.key, self.value, self.out = (nn.Linear(embed_dim, embed_dim) for _ in range(4))

    def forward(
        self,
        query: Tensor,
        contexts: Sequence[Tensor],
        key_padding_mask: Tensor | None = None,
        attn_mask: Tensor | None = None,
    ) -> Tensor:
        """(B, L, E) from a query (B, L, E) and contexts (B, S_m, E). The masks cover the joined contexts."""
        joined = contexts[0] if len(contexts) == 1 else torch.cat(list(contexts), dim=1)
        q, k, v = (split_heads(x, self.num_heads) for x in (self.query(query), self.key(joined), self.value(joined)))
        bias, alive = attention_bias(key_padding_mask, attn_mask, q.dtype)
        dropout = self.dropout if self.training else 0.0
        # The CPU's fused kernel has no dropout, and torch's fallback spends most of its time drawing it.
        attend = _written_out if dropout and q.device.type == "cpu" else scaled_dot_product_attention
        mixed = attend(q, k, v, bias, dropout)
        return self.out((mixed if alive is None else mixed * alive).transpose(1, 2).flatten(2))
