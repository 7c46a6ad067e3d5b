"""What a fusion method receives of each modality."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from mmbench.ops import resample_steps


@dataclass(frozen=True)
class Stream:
    """One modality of a batch. Valid steps come first, and a sample that lacks the modality has none."""

    values: Tensor  # (B, T, width), or (B, T, C, H, W) for pictures
    mask: Tensor  # (B, T), True at valid steps
    keys: Tensor  # (B,) random numbers that depend on the run's seed and the sample alone, never on the batch

    @property
    def present(self) -> Tensor:
        return self.mask[:, 0]

    def with_values(self, values: Tensor) -> Stream:
        return replace(self, values=values)

    def zero_padded(self) -> Stream:
        valid = self.mask.view(*self.mask.shape, *[1] * (self.values.ndim - 2))
        return self.with_values(torch.where(valid, self.values, 0))

    def padded_to(self, steps: int) -> Stream:
        """With exactly `steps` positions, by padding or cutting the back."""
        if not (extra := steps - self.mask.shape[1]):
            return self
        values = pad(self.values, (0, 0) * (self.values.ndim - 2) + (0, extra))
        return replace(self, values=values, mask=pad(self.mask, (0, extra)))

    def removed(self) -> Stream:
        return replace(self, values=torch.zeros_like(self.values), mask=torch.zeros_like(self.mask))

    def shuffled(self) -> Stream:
        """Each sample's valid steps in a random order that its key decides."""
        draws = self.keys[:, None] + 0x9E3779B1 * torch.arange(self.mask.shape[1], device=self.mask.device)
        for _ in range(3):
            draws = draws & 0xFFFFFFFF
            draws = (draws ^ (draws >> 16)) * 0x45D9F3B
        order = (draws & 0xFFFFFFFF).masked_fill(~self.mask, 1 << 32).argsort(dim=1, stable=True)
        return self.with_values(self.values[torch.arange(len(order), device=order.device)[:, None], order])

    @staticmethod
    def aligned(streams: Sequence[Stream], most: int) -> list[Stream]:
        """Each sample's streams, pooled or stretched to the length of its longest, but to at most `most` steps."""
        lengths = torch.stack([stream.mask.sum(dim=1) for stream in streams]).amax(dim=0).clamp_max(most)
        steps = min(most, max(stream.mask.shape[1] for stream in streams))
        return [Stream(*resample_steps(each.values, each.mask, steps, lengths), each.keys) for each in streams]

    @staticmethod
    def any_valid(streams: Iterable[Stream]) -> Tensor:
        """(B, T): the steps at which any of these aligned streams is valid."""
        return functools.reduce(torch.logical_or, (stream.mask for stream in streams))


Streams = dict[str, Stream]  # by modality, in the order of `FusionContext.shapes`
