"""`gram_volume` beside a determinant for each pair. Usage: python ci/bench_volume.py [N] [d]"""

import sys
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from measuring import DEVICE, measure, verdict
from mmbench.ops import gram_volume


def determinant_per_pair(anchor: Tensor, *others: Tensor) -> Tensor:
    """The direct way, given every advantage: one allocation, and no product computed twice."""
    k = 1 + len(others)
    gram = anchor.new_empty(len(anchor), len(others[0]), k, k)
    gram[..., 0, 0] = anchor.square().sum(dim=1, keepdim=True)
    stacked = torch.stack(others, dim=1)
    gram[..., 1:, 1:] = stacked @ stacked.mT
    for index, other in enumerate(others, 1):
        gram[..., 0, index] = gram[..., index, 0] = anchor @ other.T
    return torch.linalg.det(gram).abs_().sqrt_()


def build(ours: bool, count: int, width: int, k: int) -> Callable[[], np.ndarray]:
    torch.manual_seed(0)
    vectors = [torch.nn.functional.normalize(torch.randn(count, width) + 0.5, dim=1).to(DEVICE) for _ in range(k)]
    function = gram_volume if ours else determinant_per_pair
    return lambda: function(*vectors)[::50, ::50].cpu().numpy().copy()


def main(count: int = 5000, width: int = 512) -> bool:
    met, wanted = True, 4 if DEVICE == "cpu" else 10
    for k in (3, 4):
        ours, theirs = (measure(build, side, count, width, k, repeats=5) for side in (True, False))
        np.testing.assert_allclose(ours.result, theirs.result, atol=1e-4)
        speed, memory = theirs.seconds / ours.seconds, theirs.added_mb / ours.added_mb
        print(f"N={count}, d={width}, k={k}, on the {DEVICE}")
        print(f"  gram_volume  {ours.seconds:6.3f} s  {ours.added_mb:6.0f} MB")
        print(f"  determinant  {theirs.seconds:6.3f} s  {theirs.added_mb:6.0f} MB")
        met &= verdict(f"{speed:.1f}x faster (target {wanted}x)", speed >= wanted)
        met &= verdict(f"1/{memory:.1f} of the memory (target 1/10)", memory >= 10)
    return met


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
