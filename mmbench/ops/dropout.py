"""Dropout that is quick on a CPU, where torch draws 64 random bits for every value, on one thread."""

import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


def dropout_factors(out: Tensor, rate: float, generator: torch.Generator | None = None) -> Tensor:
    """Fill `out` with 0 at this rate, to the nearest 1 / 65,536, and elsewhere with the factor that keeps the mean."""
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    bits = out.new_empty((out.numel() + 3) // 4, dtype=torch.int64).random_(-(1 << 63), None, generator=generator)
    kept = bits.view(torch.int16)[: out.numel()].view(out.shape).ge_(dropped - _LEVELS // 2)
    return out.copy_(kept).mul_(_LEVELS / (_LEVELS - dropped))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.p and input.device.type == "cpu":
            return input * dropout_factors(input.new_empty(input.shape), self.p)
        return super().forward(input)
