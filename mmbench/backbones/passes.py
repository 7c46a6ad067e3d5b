"""Any number of rows through a tower, in the memory of one pass."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from mmbench.backbones.towers import Tower
from mmbench.console import note
from mmbench.errors import is_out_of_memory

Run = Callable[[slice, Sequence[Tensor]], Tensor]


def through(tower: Tower, run: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> list[Tensor]:
    """`_in_small_batches` of the tower's own size, which is halved for good whenever memory runs out."""
    while True:
        size = min(len(inputs[0]), tower.batch_size(inputs[0].device))
        try:
            return _in_small_batches(run, size, *inputs)
        except RuntimeError as error:
            # In training, a second try would draw other dropout than a run with more memory does.
            if not is_out_of_memory(error) or size == 1 or torch.is_grad_enabled():
                raise
        while tower.batch_size(inputs[0].device) > size // 2:
            tower.halvings += 1
        note(
            f"Out of memory, so {type(tower).__name__} goes on with {tower.batch_size(inputs[0].device)} inputs a pass."
        )


def _in_small_batches(run: Callable[..., Sequence[Tensor]], size: int, *inputs: Tensor) -> list[Tensor]:
    """The outputs of `run`, with the memory of one small batch however many rows there are.

    A contrastive step needs all its embeddings at once, so in training each batch is computed again
    during the backward pass instead of keeping its activations.
    """
    recompute = torch.is_grad_enabled() and len(inputs[0]) > size
    outputs = [
        checkpoint(run, *batch, use_reentrant=False) if recompute else run(*batch)
        for batch in zip(*(each.split(size) for each in inputs), strict=True)
    ]
    return [torch.cat(pieces) for pieces in zip(*outputs, strict=True)]


def in_passes(run: Run, count: int, size: int, inputs: Sequence[Tensor]) -> Tensor:
    """`run(rows, inputs)` for `count` rows, `size` at a time. It must be repeatable; only `inputs` get gradients.

    For a frozen tower. torch's own checkpointing keeps every pass's graph, whose small nodes lie scattered among the
    freed activations, and with 1,000 classes pin gigabytes of a CPU's heap. Here the forward pass builds no graph.
    """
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
