"""The text-free part: from a backbone's maps, through a pyramid, to each level's embeddings and box logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate

_BOX_WIDTH = 64


def conv(before: int, after: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after), nn.SiLU())


class Mix(nn.Module):
    """Joins maps of one size, and refines the result with a residual pair of 3 x 3 convolutions."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.join = conv(before, after)
        self.refine = nn.Sequential(conv(after, after // 2, 3), conv(after // 2, after, 3))

    def forward(self, *maps: Tensor) -> Tensor:
        joined = self.join(torch.cat(maps, dim=1) if len(maps) > 1 else maps[0])
        return joined + self.refine(joined)


class Pyramid(nn.Module):
    """Top-down and then bottom-up, with the width doubling at each level. One map may be resampled into three."""

    def __init__(self, maps: Sequence[tuple[int, int, int]], levels: int, width: int, coordinates: bool) -> None:
        super().__init__()
        self.coordinates, self.widths = coordinates, [width << level for level in range(levels)]
        _, height, across = maps[len(maps) // 2]
        self.sources = list(range(levels)) if len(maps) == levels else [len(maps) // 2] * levels
        resampled = [(2 * height, 2 * across), (height, across), (-(-height // 2), -(-across // 2))]
        self.grids = resampled if len(maps) < levels else [maps[source][1:] for source in self.sources]
        inputs = [maps[source][0] + 2 * coordinates for source in self.sources]
        self.downward = nn.ModuleList(
            Mix(own + above, after)
            for own, above, after in zip(inputs, [*self.widths[1:], 0], self.widths, strict=True)
        )
        self.shrink = nn.ModuleList(conv(width, width, 3, stride=2) for width in self.widths[:-1])
        self.upward = nn.ModuleList(Mix(width // 2 + width, width) for width in self.widths[1:])

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        levels: list[Tensor] = []
        for source, grid, mix in reversed(list(zip(self.sources, self.grids, self.downward, strict=True))):
            above = [interpolate(levels[0], grid)] if levels else []
            levels.insert(0, mix(self._placed(_resampled(maps[source], grid)), *above))
        for level, (shrink, mix) in enumerate(zip(self.shrink, self.upward, strict=True), 1):
            levels[level] = mix(shrink(levels[level - 1]), levels[level])
        return levels

    def _placed(self, cells: Tensor) -> Tensor:
        if not self.coordinates:
            return cells
        # At a spread like the other channels' together, or two among hundreds would go unheard.
        places = (2 * cell_centres(cells.shape[2:], cells.device) - 1) * cells.shape[1] ** 0.5
        places = places.T.unflatten(1, cells.shape[2:]).to(cells.dtype).expand(len(cells), -1, -1, -1)
        return torch.cat([cells, places], dim=1).contiguous(memory_format=torch.channels_last)


def embedding_tower(before: int, width: int, channels: int) -> nn.Sequential:
    """Its output is an affine image of `width` channels, so that bounds the rank of the embeddings."""
    return nn.Sequential(
        conv(before, before, 3, groups=before),
        conv(before, width),
        conv(width, width, 3, groups=width),
        conv(width, width),
        nn.Conv2d(width, channels, 1),
    )


def box_tower(before: int, bins: int) -> nn.Sequential:
    last = nn.Conv2d(_BOX_WIDTH, 4 * bins, 1)
    assert last.bias is not None
    nn.init.constant_(last.bias, 2)
    return nn.Sequential(conv(before, _BOX_WIDTH, 3), conv(_BOX_WIDTH, _BOX_WIDTH, 3), last)


def cell_centres(grid: Sequence[int], device: torch.device | None = None) -> Tensor:
    """(P, 2) x and y between 0 and 1, row by row."""
    down, across = ((torch.arange(count, device=device) + 0.5) / count for count in grid)
    return torch.cartesian_prod(down, across).view(-1, 2).flip(1)


def _resampled(cells: Tensor, grid: Sequence[int]) -> Tensor:
    if tuple(cells.shape[2:]) == tuple(grid):
        return cells
    return (
        interpolate(cells, grid, mode="bilinear")
        if grid[0] > cells.shape[2]
        else adaptive_avg_pool2d(cells, (grid[0], grid[1]))
    )
