"""Gradients through a frozen tower for any number of rows, in the memory of one pass.

torch's own checkpointing keeps every pass's graph. Its small nodes lie scattered among the freed activations, and with
1,000 classes they pin gigabytes of a CPU's heap. Here the forward pass builds no graph at all.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Run = Callable[[slice, Sequence[Tensor]], Tensor]


def in_passes(run: Run, count: int, size: int, inputs: Sequence[Tensor]) -> Tensor:
    """`run(rows, inputs)` for `count` rows, `size` at a time. It must be repeatable; only `inputs` get gradients."""
    passes = [slice(start, min(count, start + size)) for start in range(0, count, size)]
    return run(passes[0], inputs) if len(passes) == 1 else _Repeated.apply(run, passes, *inputs)


class _Repeated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Run, passes: list[slice], *inputs: Tensor) -> Tensor:
        ctx.run, ctx.passes = run, passes
        ctx.save_for_backward(*inputs)
        return torch.cat([run(rows, inputs) for rows in passes])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [each.detach().requires_grad_() for each in ctx.saved_tensors]
        for rows in ctx.passes:
            with torch.enable_grad():
                ctx.run(rows, inputs).backward(gradients[0][rows], inputs=inputs)
        return None, None, *(each.grad for each in inputs)
