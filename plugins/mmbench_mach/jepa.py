"""The JEPA stream of one level: predict a teacher's view of the cells inside an expression's boxes. Training only."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, scaled_dot_product_attention, smooth_l1_loss

from mmbench.ops import to_device
from mmbench_mach.heads import Texts


def box_masks(boxes: Tensor, meant_by: Tensor, count: int, grid: Sequence[int]) -> Tensor:
    """(B, N, P): the cells that each expression's boxes cover, from (B, G, 4) boxes between 0 and 1."""
    down, across = (torch.arange(size, device=boxes.device) for size in grid)
    x1, y1, x2, y2 = (boxes.clamp(0, 1) * boxes.new_tensor([grid[1], grid[0]] * 2)).floor()[..., None].unbind(dim=2)
    covered = (((y1 <= down) & (down < y2))[..., None] & ((x1 <= across) & (across < x2))[:, :, None]).flatten(2)
    meant = meant_by[:, None] == torch.arange(count, device=boxes.device)[:, None]
    return meant.float() @ covered.float() > 0


class Projector(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.widen, self.narrow = (
            nn.Conv2d(channels, 2 * channels, 1, bias=False),
            nn.Conv2d(2 * channels, channels, 1, bias=False),
        )
        self.wide_norm, self.norm = nn.GroupNorm(32, 2 * channels), nn.GroupNorm(32, channels)

    def forward(self, cells: Tensor) -> Tensor:
        """(B, P, C) to (B, P, C)."""
        hidden = nn.functional.gelu(self.wide_norm(self.widen(cells.mT[..., None])))
        return self.norm(self.narrow(hidden))[..., 0].mT


class Context(nn.Module):
    """One set of keys and values."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.key, self.value = nn.Linear(channels, channels // 4), nn.Linear(channels, channels // 4)

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm(tokens)
        return torch.stack([self.key(normed), self.value(normed)])


class Jepa(nn.Module):
    def __init__(self, channels: int, heads: int, grid: Sequence[int], shrink: int, noise: float) -> None:
        super().__init__()
        self.heads, self.grid, self.noise = heads, tuple(grid), noise
        self.student = Projector(channels)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.mask_token = nn.Parameter(0.02 * torch.randn(channels))
        self.pool = nn.Conv2d(channels, channels, min(shrink, *grid), min(shrink, *grid), groups=channels, bias=False)
        self.query = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, channels // 4))
        self.visual, self.textual = Context(channels), Context(channels)
        self.output = nn.Sequential(nn.Linear(channels // 4, channels), nn.GELU(), nn.Linear(channels, channels))

    def forward(self, cells: Tensor, texts: Texts, masks: Tensor) -> Tensor:
        with torch.no_grad():
            targets = self.teacher(cells)
        return self.loss(self.student(cells), targets, texts, masks)

    def loss(self, projected: Tensor, targets: Tensor, texts: Texts, masks: Tensor) -> Tensor:
        """Only expressions that mask something are computed, and only their masked cells are predicted.

        `masks` is on the host, where finding those keeps no GPU waiting.
        """
        picture, expression = masks.any(dim=2).nonzero(as_tuple=True)
        if not len(picture):
            return 0 * projected.sum()
        masks = masks[picture, expression]  # (M, P)
        pair, cell = masks.nonzero(as_tuple=True)
        slot, slots = masks.cumsum(dim=1)[pair, cell] - 1, int(masks.sum(dim=1).max())
        picture, expression, pair, cell, slot = (
            to_device(each, projected.device) for each in (picture, expression, pair, cell, slot)
        )
        tokens = self.mask_token + self.noise * torch.randn(
            len(pair), len(self.mask_token), dtype=self.mask_token.dtype, device=projected.device
        )
        masked = projected[picture].index_put((pair, cell), tokens.to(projected.dtype))
        pooled = self._shrunk(masked.unflatten(1, self.grid))
        both = torch.cat([self.visual(pooled), self.textual(texts.tokens[picture, expression])], dim=2)
        keys, values = both.unflatten(3, (self.heads, -1)).transpose(2, 3)
        seen = torch.cat([texts.mask.new_ones(pooled.shape[:2]), texts.mask[picture, expression]], dim=1)

        asked = self.query(tokens)
        queries = asked.new_zeros(len(masks), slots, asked.shape[1]).index_put((pair, slot), asked)
        queries = queries.unflatten(2, (self.heads, -1)).transpose(1, 2)
        attended = scaled_dot_product_attention(queries, keys, values, seen[:, None, None]).transpose(1, 2).flatten(2)
        found, wanted = (
            normalize(each.to(self.mask_token.dtype), dim=1)
            for each in (self.output(attended[pair, slot]), targets[picture[pair], cell])
        )
        return 1 - (found * wanted).sum(dim=1).mean() + 0.5 * smooth_l1_loss(found, wanted)

    def _shrunk(self, cells: Tensor) -> Tensor:
        """`pool` on (M, h, w, C) cells. A convolution's own gradient is several times slower on a CPU."""
        kernel, size = self.pool.weight[:, 0].permute(1, 2, 0), self.pool.stride[0]
        down, across = (length // size for length in self.grid)
        blocks = cells[:, : down * size, : across * size].unflatten(2, (across, size)).unflatten(1, (down, size))
        return (blocks * kernel[:, None]).sum(dim=(2, 4)).flatten(1, 2)

    def follow(self, momentum: float) -> None:
        for own, student in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            own.lerp_(student, 1 - momentum)
