"""Volumetric attention in blocks, with its gradient written out.

With the keys at position j made orthonormal (directions u_j^m, squared base b_j^2), for each head:

    Vol_ij = sqrt(max(b_j^2 (|q_i|^2 - sum_m <q_i, u_j^m>^2), eps))        s_ij = <q_i, k_j> - beta Vol_ij

Autograd would allocate some twenty L x S tensors for every head, and on a CPU fresh memory costs more than the
arithmetic. Here every block of queries reuses one workspace, and is computed again in the backward pass, so that
memory is linear in the length. On a GPU, MMBENCH_TRITON=1 hands the work to `tiles.py`.
"""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mmbench.ops import dropout_factors

# Query-key pairs in one block. A CPU wants them in cache; a GPU wants few, large kernels.
_BLOCK_PAIRS = {"cpu": 1 << 19}
_LARGE_BLOCK = 1 << 24
# The values of all contexts in one head. Wider ones do not fit a tile, and keep matrix products busy anyway.
_WIDEST_TILE = 64


class Settings(NamedTuple):
    beta: float
    eps: float
    dropout: float


def volumes(q: Tensor, base_squared: Tensor, directions: Sequence[Tensor], eps: float, out: Sequence[Tensor]) -> Tensor:
    """Fill `out`, M + 1 tensors (B, H, L, S), with the volume and then each <q, u^m>. Returns the volume."""
    volume, *along = out
    squared = q.square().sum(dim=3, keepdim=True)
    for direction, each in zip(directions, along, strict=True):
        torch.matmul(q, direction.mT, out=each)
        squared = torch.addcmul(squared, each, each, value=-1, out=volume)
    return volume.mul_(base_squared[:, :, None]).clamp_min_(eps).sqrt_()


def logits(q: Tensor, key: Tensor, volume: Tensor, beta: float, out: Tensor | None = None) -> Tensor:
    return torch.matmul(q, key.mT, out=out).sub_(volume, alpha=beta)


def volumetric_attention(
    q: Tensor,
    key: Tensor,
    value: Tensor,
    base_squared: Tensor,
    directions: Sequence[Tensor],
    bias: Tensor | None,
    settings: Settings,
) -> Tensor:
    """(B, H, L, W) from q (B, H, L, D), the summed key and directions (B, H, S, D), and values (B, H, S, W)."""
    if bias is not None:
        bias = bias.expand(len(q), 1, q.shape[2], key.shape[2])
    # Drawn on the host, so that the backward pass can repeat the dropout without a GPU having to wait.
    seed = int(torch.randint(1 << 62, (), device="cpu")) if settings.dropout else 0
    inputs = [each.contiguous() for each in (q, key, value, base_squared, *directions)]
    fits_tiles = q.is_cuda and q.dtype == torch.float32 and value.shape[3] <= _WIDEST_TILE
    if fits_tiles and os.environ.get("MMBENCH_TRITON") == "1":
        from mmbench_gramformer.tiles import TiledAttention

        return TiledAttention.apply(settings, seed, bias, *inputs)
    return _Attention.apply(settings, seed, bias, *inputs)


class _Blocks:
    """Iterating fills the workspace for each block in turn. A block has some samples and queries, and every key."""

    def __init__(
        self, settings: Settings, seed: int, bias: Tensor | None, inputs: Sequence[Tensor], filled: Tensor | None = None
    ) -> None:
        self.settings, self.seed, self.bias, self.inputs, self.filled = settings, seed, bias, inputs, filled is not None
        q, key, _, _, *directions = inputs
        (batch, heads, length, _), steps = q.shape, key.shape[2]
        rows = max(1, _BLOCK_PAIRS.get(q.device.type, _LARGE_BLOCK) // (heads * steps))
        samples = max(1, rows // max(1, length))
        starts = itertools.product(range(0, batch, samples), range(0, length, rows))
        self.slices = [(slice(sample, sample + samples), slice(row, row + rows)) for sample, row in starts]
        pairs = min(samples, batch) * heads * min(rows, length) * steps
        self.workspace = q.new_empty(5 + len(directions), pairs) if filled is None else filled

    def __iter__(self) -> Iterator[tuple[slice, slice, Sequence[Tensor]]]:
        """Yields two spare tensors, the weights after and before dropout, the volume, and each <q, u^m>."""
        q, key, _, base_squared, *directions = self.inputs
        beta, eps, dropout = self.settings
        generator = torch.Generator(q.device).manual_seed(self.seed) if dropout else None
        for samples, rows in self.slices:
            block = q[samples, :, rows]
            shape = torch.Size([*block.shape[:3], key.shape[2]])
            spare, scores, dropped, weights, *terms = self.workspace[:, : shape.numel()].unflatten(1, shape)
            if not self.filled:
                volume = volumes(block, base_squared[samples], [each[samples] for each in directions], eps, terms)
                logits(block, key[samples], volume, beta, out=scores)
                torch.softmax(scores if self.bias is None else scores.add_(self.bias[samples, :, rows]), 3, out=weights)
                if dropout:
                    dropout_factors(dropped, dropout, generator).mul_(weights)
            yield samples, rows, (spare, scores, dropped if dropout else weights, weights, *terms)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: Settings, seed: int, bias: Tensor | None, *inputs: Tensor) -> Tensor:
        q, _, value, *_ = inputs
        blocks, output = _Blocks(settings, seed, bias, inputs), q.new_empty(*q.shape[:3], value.shape[3])
        for samples, rows, (_, _, dropped, *_) in blocks:
            output[samples, :, rows] = _product(dropped, value[samples])
        ctx.settings, ctx.seed = settings, seed
        # A lone block is still in the workspace, and need not be computed again.
        ctx.save_for_backward(bias, output, blocks.workspace if len(blocks.slices) == 1 else None, *inputs)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        bias, output, workspace, *inputs = ctx.saved_tensors
        # `.data`, because writing to the spare tensors must not stop a second backward pass.
        blocks = _Blocks(ctx.settings, ctx.seed, bias, inputs, None if workspace is None else workspace.data)
        with torch.autocast(output.device.type, enabled=False):
            return None, None, None, *_gradients(blocks, output, gradients[0].contiguous())


def _product(pairs: Tensor, narrow: Tensor) -> Tensor:
    """`pairs @ narrow`. A CPU's vector units are three times as fast with the long side of the result last."""
    return (narrow.mT @ pairs.mT).mT


def _gradients(blocks: _Blocks, output: Tensor, d_output: Tensor) -> list[Tensor]:
    q, key, value, base_squared, *directions = blocks.inputs
    beta, eps, _ = blocks.settings
    scaled = [direction * base_squared[..., None] for direction in directions]
    q_squared, expected = q.square().sum(dim=3, keepdim=True), (d_output * output).sum(dim=3, keepdim=True)
    d_q, d_key, d_value = torch.empty_like(q), torch.zeros_like(key), torch.zeros_like(value)
    # With R = d_logits / Vol, these are the sums over queries of R |q|^2, and of R <q, u^m> q.
    r_q_squared, r_along_q = torch.zeros_like(base_squared), [torch.zeros_like(each) for each in directions]
    for samples, rows, (spare, d_logits, dropped, weights, volume, *along) in blocks:
        here = samples, slice(None), rows
        block, d_block = q[here], d_output[here]
        d_value[samples].add_(_product(dropped.mT, d_block))
        torch.matmul(d_block, value[samples].mT, out=d_logits).mul_(dropped).addcmul_(weights, expected[here], value=-1)
        d_key[samples].add_(_product(d_logits.mT, block))
        through_dot = _product(d_logits, key[samples])
        # Where the determinant was clamped, the volume has no slope.
        ratio = d_logits.div_(torch.threshold(volume, eps**0.5 * (1 + 1e-6), torch.inf, out=spare))
        r_q_squared[samples].add_(_product(ratio.mT, q_squared[here])[..., 0])
        through_volume = _product(ratio, base_squared[samples, :, :, None]) * block
        for each, direction, total in zip(along, scaled, r_along_q, strict=True):
            product = torch.mul(ratio, each, out=spare)
            through_volume.sub_(_product(product, direction[samples]))
            total[samples].add_(_product(product.mT, block))
        d_q[here] = through_dot.sub_(through_volume, alpha=beta)
    r_along_squared = sum((total * each).sum(dim=3) for total, each in zip(r_along_q, directions, strict=True))
    d_directions = [total.mul_(beta * base_squared[..., None]) for total in r_along_q]
    return [d_q, d_key, d_value, beta / 2 * (r_along_squared - r_q_squared), *d_directions]
