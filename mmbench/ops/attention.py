"""Ordinary cross-attention, and the handling of heads and masks that other kinds of attention share.

As in `nn.MultiheadAttention`, the masks here are True where attention is *forbidden*.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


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


class CrossAttention(nn.Module):
    """softmax(Q K^T / sqrt(D)) V over any number of contexts, joined in time. It uses torch's fused kernel."""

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
        mixed = scaled_dot_product_attention(q, k, v, bias, self.dropout if self.training else 0.0)
        return self.out((mixed if alive is None else mixed * alive).transpose(1, 2).flatten(2))
