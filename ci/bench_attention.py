"""The volumetric layer's forward and backward pass, beside a determinant for each pair and beside fused attention."""

import functools
import sys
from collections.abc import Callable

import torch
from torch import Tensor

from measuring import DEVICE, measure, verdict
from mmbench.ops import CrossAttention, split_heads
from mmbench_gramformer import VolumetricAttention

WIDTH, HEADS = 40, 5
# Steps, batch size, timed passes, and the speed-up wanted over determinants.
SIZES: tuple[tuple[int, int, int, int | None], ...] = ((50, 32, 40, 3), (200, 8, 15, None), (500, 4, 9, 8))
MOST_OF_FUSED = 3
if DEVICE == "cuda":
    SIZES, MOST_OF_FUSED = ((50, 32, 100, None), (500, 32, 30, 10), (2000, 4, 15, 10)), 2


def by_library(q: Tensor, keys: list[Tensor]) -> Tensor:
    """Builds every pair's Gram matrix from matrix products, and calls `linalg.det`: any number of contexts."""
    gram = _gram(q, keys, [q @ key.mT for key in keys])
    return torch.linalg.det(torch.stack([torch.stack(row, dim=-1) for row in gram], dim=-1))


def by_cofactors(q: Tensor, keys: list[Tensor], matmul: bool = False) -> Tensor:
    """The authors' way: L x S x D products and a 3 x 3 determinant written out, for two contexts only."""
    dots = [q @ key.mT if matmul else (q[:, :, :, None] * key[:, :, None]).sum(dim=4) for key in keys]
    (qq, qa, qb), (_, aa, ab), (_, _, bb) = _gram(q, keys, dots)
    return qq * (aa * bb - ab * ab) - qa * (qa * bb - ab * qb) + qb * (qa * ab - aa * qb)


def _gram(q: Tensor, keys: list[Tensor], dots: list[Tensor]) -> list[list[Tensor]]:
    among = [[(a * b).sum(dim=3)[:, :, None].expand_as(dots[0]) for b in keys] for a in keys]
    first = [q.square().sum(dim=3, keepdim=True).expand_as(dots[0]), *dots]
    return [first, *([dot, *row] for dot, row in zip(dots, among, strict=True))]


def per_pair(determinant: Callable[..., Tensor], layer: VolumetricAttention, x: Tensor, contexts: Tensor) -> Tensor:
    q = split_heads(layer.query(x), HEADS) / (WIDTH // HEADS) ** 0.5
    keys, values = (
        [split_heads(linear(context), HEADS) for linear, context in zip(maps, contexts, strict=True)]
        for maps in (layer.keys, layer.values)
    )
    volume = determinant(q, keys).clamp_min(layer.eps).sqrt()
    weights = (q @ (keys[0] + keys[1]).mT - layer.beta * volume).softmax(dim=3)
    outputs = [(weights @ value).transpose(1, 2).flatten(2) for value in values]
    return layer.out(sum(gate(x).sigmoid() * out for gate, out in zip(layer.gates, outputs, strict=True)) / 2)


def build(side: str, steps: int, batch: int) -> Callable[[], list[float]]:
    torch.manual_seed(0)
    layer, fused = VolumetricAttention(WIDTH, HEADS, 2).to(DEVICE), CrossAttention(WIDTH, HEADS).to(DEVICE)
    x, contexts = (torch.randn(*lead, batch, steps, WIDTH).to(DEVICE).requires_grad_() for lead in ((), (2,)))
    sides: dict[str, Callable[..., Tensor]] = {
        "volumetric": layer,
        "linalg.det": functools.partial(per_pair, by_library, layer),
        "cofactors": functools.partial(per_pair, by_cofactors, layer),
        "by matmul": functools.partial(per_pair, functools.partial(by_cofactors, matmul=True), layer),
        "fused": fused,
    }

    def work() -> list[float]:
        x.grad = None
        sides[side](x, contexts).square().sum().backward()
        assert x.grad is not None
        return x.grad[0, 0].tolist()

    return work


def main() -> bool:
    met = []
    for steps, batch, repeats, wanted in SIZES:
        print(f"{steps} steps, batch {batch}, width {WIDTH}, {HEADS} heads, 2 contexts; forward and backward")
        sides = ("volumetric", "linalg.det", "cofactors", "by matmul", "fused")
        found = {side: measure(build, side, steps, batch, repeats=repeats) for side in sides}
        ours = found["volumetric"]
        for side, each in found.items():
            print(f"  {side:<11}{each.seconds * 1e3:8.1f} ms{each.added_mb:7.0f} MB{each.seconds / ours.seconds:7.2f}x")
            if side != "fused":
                torch.testing.assert_close(each.result, ours.result, atol=1e-4, rtol=1e-3)
        if wanted:
            faster = min(found["linalg.det"].seconds, found["cofactors"].seconds) / ours.seconds
            met.append(verdict(f"at least {wanted}x faster than linalg.det and cofactors", faster >= wanted))
        met.append(
            verdict(
                f"at most {MOST_OF_FUSED}x the time of fused attention",
                ours.seconds <= MOST_OF_FUSED * found["fused"].seconds,
            )
        )
    short, long = (measure(build, "volumetric", steps, 4, repeats=1).added_mb for steps in (1000, 4000))
    met.append(
        verdict(f"4,000 steps take {long:.0f} MB, and 1,000 take {short:.0f}: at most four times", long <= 4 * short)
    )
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
