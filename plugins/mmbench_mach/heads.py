"""From cells X (B, P, C) and each picture's expressions to logits (B, N, P)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Texts(NamedTuple):
    tokens: Tensor  # (B, N, L, C) unit vectors
    mask: Tensor  # (B, N, L): True for a real token
    sentences: Tensor  # (B, N, C) unit vectors


class Head(nn.Module):
    def __init__(self, tau: float, bias: float) -> None:
        super().__init__()
        self.tau, self.bias = nn.Parameter(torch.tensor(tau)), nn.Parameter(torch.tensor(bias))

    def forward(self, cells: Tensor, texts: Texts) -> Tensor:
        return self.tau.exp() * self.match(cells, texts).to(self.tau.dtype) + self.bias

    def match(self, cells: Tensor, texts: Texts) -> Tensor:
        raise NotImplementedError


class MachHead(Head):
    """Every cell attends to an expression's tokens. The queries are computed once for a whole picture."""

    def __init__(self, channels: int, heads: int, tau: float, bias: float) -> None:
        super().__init__(tau, bias)
        self.heads = heads
        self.query, self.key, self.value = (nn.Linear(channels, channels // 4, bias=False) for _ in range(3))
        for layer in (self.query, self.key, self.value):
            nn.init.trunc_normal_(layer.weight, std=0.02)
        self.norm = nn.BatchNorm1d(channels // 4, affine=False)

    def match(self, cells: Tensor, texts: Texts) -> Tensor:
        queries = self.norm(self.query(cells).flatten(0, 1)).unflatten(0, cells.shape[:2]).chunk(self.heads, dim=2)
        keys = (self.key(texts.tokens).flatten(1, 2) * queries[0].shape[2] ** -0.5).chunk(self.heads, dim=2)
        # Only the mean over channels is read out, so each head needs one number for each token, not a vector.
        values = texts.tokens @ self.value.weight.unflatten(0, (self.heads, -1)).mean(dim=1).T
        padding = torch.where(texts.mask, 0, -torch.inf).to(keys[0].dtype).flatten(1)[..., None]
        outputs = []
        # Head by head and with the cells last, the softmax over a few tokens is vectorised and stays in cache.
        for query, key, value in zip(queries, keys, values.unbind(dim=3), strict=True):
            weights = torch.baddbmm(padding, key, query.mT).unflatten(1, value.shape[1:]).softmax(dim=2)  # (B, N, L, P)
            outputs.append((weights * value[..., None]).sum(dim=2, dtype=self.tau.dtype))
        return torch.stack(outputs).mean(dim=0)


class ContrastiveHead(Head):
    """The baseline: each normalised cell's dot product with the sentence vector."""

    def __init__(self, channels: int, tau: float, bias: float) -> None:
        super().__init__(tau, bias)
        self.norm = nn.BatchNorm1d(channels)

    def match(self, cells: Tensor, texts: Texts) -> Tensor:
        return texts.sentences @ self.norm(cells.flatten(0, 1)).view_as(cells).mT
