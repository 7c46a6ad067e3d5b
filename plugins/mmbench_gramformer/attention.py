"""Volumetric multimodal cross-attention (Cicchetti, Grassucci and Comminiello, arXiv 2606.06249).

Where the paper and its code (github.com/ispamm/GRAMformer) differ, this follows the code: the query is divided by
sqrt(D) inside the volume too, and the determinant is clamped at eps. Beyond that code, it takes any number of
contexts, lets a sample lack some of them, and gives zero weights in place of NaN when every key is masked.
"""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from mmbench.ops import attention_bias, full_precision, orthonormalise, split_heads
from mmbench_gramformer import kernel
from mmbench_gramformer.options import Score

Contexts = Sequence[Tensor] | Tensor


class AttentionMaps(NamedTuple):
    """Each is (B, H, L, S). Only `weights` reflects the masks."""

    weights: Tensor
    logits: Tensor
    dot: Tensor
    volume: Tensor
    base: Tensor


class VolumetricAttention(nn.Module):
    """Cross-attention of one query stream over several aligned contexts, with one attention map for all of them.

    `score` is `volume` (the dot products minus beta times the volume), `volume-only` (without the dot products), or
    `base` (the keys' own volume in its place, which ignores the query).
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        num_contexts: int,
        *,
        beta: float = 1.5,
        eps: float = 1e-8,
        dropout: float = 0.0,
        gate: bool = True,
        score: Score = "volume",
    ) -> None:
        super().__init__()
        if min(num_heads, num_contexts) < 1 or embed_dim % num_heads:
            raise ValueError(f"Expected at least one context, and heads ({num_heads}) that divide {embed_dim}.")
        if num_contexts >= embed_dim // num_heads:
            raise ValueError(
                f"A query and {num_contexts} keys have no volume in a head's {embed_dim // num_heads} dimensions. "
                "Use a greater width or fewer heads."
            )
        if score not in get_args(Score) or not 0 <= dropout < 1 or eps <= 0:
            raise ValueError(f"Expected a score among {get_args(Score)}, 0 <= dropout < 1 and eps > 0.")
        self.embed_dim, self.num_heads, self.num_contexts = embed_dim, num_heads, num_contexts
        self.beta, self.eps, self.dropout, self.score = beta, eps, dropout, score
        self.query, self.out = nn.Linear(embed_dim, embed_dim), nn.Linear(embed_dim, embed_dim)
        self.keys, self.values, self.gates = (
            nn.ModuleList(nn.Linear(embed_dim, embed_dim) for _ in range(count))
            for count in (num_contexts, num_contexts, num_contexts if gate else 0)
        )

    def forward(
        self,
        query: Tensor,
        contexts: Contexts,
        key_padding_mask: Tensor | None = None,
        attn_mask: Tensor | None = None,
        present: Tensor | None = None,
    ) -> Tensor:
        """(B, L, E) from a query (B, L, E) and M contexts (B, S, E), in which position j is one moment.

        `key_padding_mask` (B, S) and `attn_mask` (L, S) or (B, L, S) are True where attention is forbidden.
        `present` (B, M) is False where a sample lacks a context, which is then left out of the volume, the dot
        products and the average.
        """
        contexts = self._checked(query, contexts, key_padding_mask, attn_mask, present)
        values = [split_heads(layer(each), self.num_heads) for layer, each in zip(self.values, contexts, strict=True)]
        with full_precision(torch.cat(values, dim=3), *self._project(query, contexts)) as (value, q, *keys):
            bias, alive = attention_bias(key_padding_mask, attn_mask, q.dtype)
            mixed = self._attend(q, keys, value, bias, present)
        if alive is not None:
            mixed = mixed * alive
        # (B, H, L, M D) to (B, L, M, E)
        mixed = mixed.unflatten(3, (self.num_contexts, -1)).permute(0, 2, 3, 1, 4).flatten(3).to(values[0].dtype)
        if self.gates:
            mixed = mixed * torch.stack([gate(query) for gate in self.gates], dim=2).sigmoid()
        if present is None:
            return self.out(mixed.mean(dim=2))
        share = present.to(mixed.dtype) / present.sum(dim=1, keepdim=True).clamp_min(1)
        return self.out((mixed * share[:, None, :, None]).sum(dim=2))

    @torch.no_grad()
    def maps(
        self,
        query: Tensor,
        contexts: Contexts,
        key_padding_mask: Tensor | None = None,
        attn_mask: Tensor | None = None,
        present: Tensor | None = None,
    ) -> AttentionMaps:
        """The attention weights that `forward` uses before dropout, and the terms that they come from."""
        contexts = self._checked(query, contexts, key_padding_mask, attn_mask, present)
        with full_precision(*self._project(query, contexts)) as (q, *keys):
            directions, base_squared = _span(keys, present)
            terms = q.new_empty(1 + len(keys), *q.shape[:3], keys[0].shape[2]).unbind()
            volume = kernel.volumes(q, base_squared, directions, self.eps, terms)
            base, key = self._base(base_squared).expand_as(volume), self._summed_key(keys, present)
            logits = kernel.logits(q, key, base if self.score == "base" else volume, self.beta)
            bias, alive = attention_bias(key_padding_mask, attn_mask, q.dtype)
            weights = logits.softmax(dim=3) if bias is None or alive is None else (logits + bias).softmax(dim=3) * alive
            return AttentionMaps(weights, logits, q @ key.mT, volume, base)

    def _project(self, query: Tensor, contexts: Sequence[Tensor]) -> list[Tensor]:
        scaled = self.query(query) * (self.embed_dim // self.num_heads) ** -0.5
        keys = [layer(each) for layer, each in zip(self.keys, contexts, strict=True)]
        return [split_heads(each, self.num_heads).contiguous() for each in (scaled, *keys)]

    def _attend(
        self, q: Tensor, keys: list[Tensor], value: Tensor, bias: Tensor | None, present: Tensor | None
    ) -> Tensor:
        key, dropout = self._summed_key(keys, present), self.dropout if self.training else 0.0
        # A lone key gets all the weight, whatever its score.
        if self.beta and key.shape[2] > 1:
            directions, base_squared = _span(keys, present)
            if self.score != "base":
                settings = kernel.Settings(self.beta, self.eps, dropout)
                return kernel.volumetric_attention(q, key, value, base_squared, directions, bias, settings)
            penalty = -self.beta * self._base(base_squared)
            bias = penalty if bias is None else bias + penalty
        return scaled_dot_product_attention(q, key, value, bias, dropout, scale=1.0)

    def _summed_key(self, keys: list[Tensor], present: Tensor | None) -> Tensor:
        if self.score == "volume-only":
            return torch.zeros_like(keys[0])
        if present is not None:
            keys = [key * present[:, index, None, None, None] for index, key in enumerate(keys)]
        return sum(keys[1:], keys[0])

    def _base(self, base_squared: Tensor) -> Tensor:
        return base_squared.clamp_min(self.eps).sqrt()[:, :, None]

    def _checked(
        self, query: Tensor, contexts: Contexts, padding: Tensor | None, pairs: Tensor | None, present: Tensor | None
    ) -> list[Tensor]:
        """The contexts, with zeros wherever they are not to be read: NaN would get past a weight of zero."""
        contexts, shapes = list(contexts), [tuple(each.shape) for each in contexts]
        steps = shapes[0][1] if shapes and len(shapes[0]) == 3 else None
        if query.shape[2:] != (self.embed_dim,) or shapes != [(len(query), steps, self.embed_dim)] * self.num_contexts:
            raise ValueError(
                f"Expected a query (B, L, {self.embed_dim}) and {self.num_contexts} contexts that are all "
                f"(B, S, {self.embed_dim}), but got {tuple(query.shape)} and {shapes}. "
                "mmbench.ops.resample_steps brings unaligned contexts to one length."
            )
        batch, length, _ = query.shape
        for name, mask, allowed in (
            ("key_padding_mask", padding, [(batch, steps)]),
            ("attn_mask", pairs, [(length, steps), (batch, length, steps)]),
            ("present", present, [(batch, self.num_contexts)]),
        ):
            if mask is not None and (mask.dtype != torch.bool or mask.shape not in allowed):
                raise ValueError(f"{name} must be boolean and {allowed[0]}, but is {mask.dtype} and {(*mask.shape,)}.")
        if padding is None and present is None:
            return contexts
        unread = torch.zeros(batch, 1, self.num_contexts, dtype=torch.bool, device=query.device)
        unread = unread if present is None else ~present[:, None]
        unread = unread if padding is None else unread | padding[..., None]
        return [each.masked_fill(unread[..., index, None], 0) for index, each in enumerate(contexts)]


def _span(keys: list[Tensor], present: Tensor | None) -> tuple[list[Tensor], Tensor]:
    return orthonormalise(keys, None if present is None else present[:, None, None])
