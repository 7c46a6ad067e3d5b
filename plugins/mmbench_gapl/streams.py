"""The two streams beside the global one. Inputs are unit vectors: f (B, D), patches F (B, P, D) and texts t (C, D)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize
from torch.utils.checkpoint import checkpoint

_PROJECTED = 32
# Entries of the attention maps (B, classes, K, P) that are held at once.
_BLOCK = 1 << 22


class GramStream(nn.Module):
    """An image's second-order statistics scale the channels of every text feature."""

    projection: Tensor

    def __init__(self, width: int, descriptor: str) -> None:
        super().__init__()
        self.descriptor, side, hidden = descriptor, min(_PROJECTED, width), max(1, width // 16)
        inputs = side * (side + 1) // 2 if descriptor == "projected" else width
        self.gate = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), last := nn.Linear(hidden, width))
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        if descriptor == "projected":
            self.register_buffer("projection", torch.linalg.qr(torch.randn(width, side)).Q.contiguous())

    def describe(self, patches: Tensor) -> Tensor:
        """u, (B, inputs)."""
        if self.descriptor == "diagonal":
            values = (patches.square().mean(dim=1) + 1e-6).log()
        elif self.descriptor == "mean":
            values = patches.mean(dim=1)
        else:
            small = patches @ self.projection
            rows, columns = torch.triu_indices(small.shape[2], small.shape[2], device=small.device)
            upper = (small.mT @ small / small.shape[1])[:, rows, columns]
            values = upper.sign() * upper.abs().sqrt()
        # Entries of unit vectors vary so little that the usual epsilon would shrink the mean descriptor.
        return layer_norm(values, values.shape[1:], eps=1e-10)

    def forward(self, features: Tensor, patches: Tensor, texts: Tensor) -> Tensor:
        """<f, n(gamma * t)>, without forming (B, C, D)."""
        gamma = 2 * self.gate(self.describe(patches)).sigmoid()
        return (features * gamma) @ texts.T * (gamma.square() @ texts.square().T).clamp_min(1e-12).rsqrt()


class ContextualStream(nn.Module):
    """Each class asks K queries of the patches, and is scored by how well what they gather matches them."""

    def __init__(self, width: int, queries: int) -> None:
        super().__init__()
        self.offsets = nn.Parameter(torch.randn(queries, width) * 0.02 / width**0.5)

    def forward(self, patches: Tensor, texts: Tensor, scale: float) -> Tensor:
        size = max(1, _BLOCK // (patches.shape[:2].numel() * len(self.offsets)))
        # With many classes, the patches' own Gram matrix gives |r| for a quarter of the work of forming r.
        overlaps = patches @ patches.mT if len(texts) * len(self.offsets) > patches.shape[1] else None

        def cosines(some: Tensor) -> Tensor:
            queries = normalize(some[:, None] + self.offsets, dim=2).flatten(0, 1)  # (c K, D)
            similarity = (patches @ queries.T).mT  # (B, c K, P)
            attention = (scale * similarity).softmax(dim=2)
            squared = (attention @ patches).square() if overlaps is None else attention @ overlaps * attention
            matches = (attention * similarity).sum(dim=2) * squared.sum(dim=2).clamp_min(1e-12).rsqrt()
            return matches.unflatten(1, (len(some), -1)).mean(dim=2)

        if len(texts) <= size:
            return cosines(texts)
        return torch.cat([checkpoint(cosines, some, use_reentrant=False) for some in texts.split(size)], dim=1)
