"""The sums of `kernel.py` as Triton programs, whose tiles of query-key pairs never leave a GPU's registers.

A program works on one head of one sample. The forward pass keeps a running softmax, as FlashAttention does. The
backward pass visits each tile twice, for its queries and for its keys, so that no two programs add to one number and
the gradients are the same in every run.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

# Queries and keys in a tile, and the warps that share it.
_TILES = {"forward": (64, 32, 4), "queries": (64, 32, 4), "keys": (32, 64, 4)}


class Streams(NamedTuple):
    """The inputs or their gradients, all contiguous."""

    q: Any
    key: Any
    value: Any
    base_squared: Any
    directions: Any


class Job(NamedTuple):
    beta: float
    eps: float
    dropout: float
    seed: int
    heads: int
    queries: int
    keys: int
    width: Any
    value_width: Any
    bias_by_sample: int
    bias_by_query: int


class TiledAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple[float, ...], seed: int, bias: Tensor | None, *inputs: Tensor) -> Tensor:
        q, _, value, *_ = inputs
        (_, heads, queries, width), (keys, value_width) = q.shape, value.shape[2:]
        sizes = heads, queries, keys, tl.constexpr(width), tl.constexpr(value_width)
        strides = (0, 0) if bias is None else (bias.stride(0), bias.stride(2))
        # Triton compiles anew for a number that fits in 32 bits, or that 16 divides.
        ctx.job = Job(*map(float, settings), seed | 1 << 62 | 1, *sizes, *strides)  # type: ignore[call-arg,arg-type]
        output, log_total = q.new_empty(*q.shape[:3], value_width), q.new_empty(q.shape[:3])
        _launch(_forward, "forward", ctx.job, inputs, bias, output, log_total)
        ctx.save_for_backward(bias, output, log_total, *inputs)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        bias, output, log_total, *inputs = ctx.saved_tensors
        found = [torch.empty_like(each) for each in inputs]
        outputs = output, log_total, gradients[0].contiguous()
        _launch(_backward_by_queries, "queries", ctx.job, inputs, bias, outputs, _streams(found))
        _launch(_backward_by_keys, "keys", ctx.job, inputs, bias, outputs, _streams(found))
        return None, None, None, *found


def _streams(tensors: Any) -> Streams:
    q, key, value, base_squared, *directions = tensors
    return Streams(q, key, value, base_squared, tuple(directions))


def _launch(program: Any, name: str, job: Job, inputs: Any, *more: Any) -> None:
    rows, columns, warps = _TILES[name]
    tiles = triton.cdiv(job.keys, columns) if name == "keys" else triton.cdiv(job.queries, rows)
    with torch.cuda.device_of(inputs[0]):
        program[len(inputs[0]) * job.heads, tiles](
            job, _streams(inputs), *more, rows, columns, num_warps=warps, num_stages=1
        )


@triton.jit
def _forward(
    job: tl.tuple,
    inputs: tl.tuple,
    bias: tl.tensor,
    output: tl.tensor,
    log_total: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    q = _load(inputs.q, rows, job.queries, job.width)
    # Finite, since a tile's keys may all be masked.
    highest, total = tl.full((ROWS,), -1e30, tl.float32), tl.zeros((ROWS,), tl.float32)
    mixed = tl.zeros((ROWS, _padded(job.value_width)), tl.float32)
    for start in range(0, job.keys, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        key, value, base_squared, directions = _load_keys(job, inputs, columns)
        logits, _, _, _ = _score(job, bias, rows, columns, q, key, base_squared, directions)
        higher = tl.maximum(highest, tl.max(logits, 1))
        weights, fading = tl.exp(logits - higher[:, None]), tl.exp(highest - higher)
        mixed = mixed * fading[:, None] + _dot(weights * _kept(job, rows, columns), value)
        highest, total = higher, total * fading + tl.sum(weights, 1)
    _store(output, rows, job.queries, job.value_width, mixed / total[:, None])
    tl.store(log_total + _numbers(rows, job.queries), highest + tl.log(total), rows < job.queries)


@triton.jit
def _backward_by_queries(
    job: tl.tuple,
    inputs: tl.tuple,
    bias: tl.tensor,
    outputs: tl.tuple,
    found: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    queries = _load_queries(job, inputs, outputs, rows)
    d_q, d_q_squared = tl.zeros_like(queries[0]), tl.zeros((ROWS,), tl.float32)
    for start in range(0, job.keys, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        keys = _load_keys(job, inputs, columns)
        key, _, base_squared, directions = keys
        _, d_logits, d_squared, _, along = _slopes(job, bias, rows, columns, queries, keys)
        d_height = d_squared * base_squared[None, :]
        d_q += _dot(d_logits, key)
        d_q_squared += tl.sum(d_height, 1)
        for m in tl.static_range(len(directions)):
            d_q -= 2 * _dot(d_height * along[m], directions[m])
    _store(found.q, rows, job.queries, job.width, d_q + 2 * d_q_squared[:, None] * queries[0])


@triton.jit
def _backward_by_keys(
    job: tl.tuple,
    inputs: tl.tuple,
    bias: tl.tensor,
    outputs: tl.tuple,
    found: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    keys = _load_keys(job, inputs, columns)
    key, value, base_squared, directions = keys
    d_key, d_value, d_base = tl.zeros_like(key), tl.zeros_like(value), tl.zeros_like(base_squared)
    sums = [tl.zeros_like(each) for each in directions]
    for start in range(0, job.queries, ROWS):
        rows = start + tl.arange(0, ROWS)
        queries = _load_queries(job, inputs, outputs, rows)
        dropped, d_logits, d_squared, height, along = _slopes(job, bias, rows, columns, queries, keys)
        d_key += _dot(tl.trans(d_logits), queries[0])
        d_value += _dot(tl.trans(dropped), queries[1])
        d_base += tl.sum(d_squared * height, 0)
        added = ()
        for m in tl.static_range(len(directions)):
            added += (sums[m] + _dot(tl.trans(d_squared * along[m]), queries[0]),)  # type: ignore[assignment]
        sums = added  # type: ignore[assignment]
    _store(found.key, columns, job.keys, job.width, d_key)
    _store(found.value, columns, job.keys, job.value_width, d_value)
    tl.store(found.base_squared + _numbers(columns, job.keys), d_base, columns < job.keys)
    for m in tl.static_range(len(directions)):
        _store(found.directions[m], columns, job.keys, job.width, -2 * base_squared[:, None] * sums[m])


@triton.jit
def _score(
    job: tl.tuple,
    bias: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    q: tl.tensor,
    key: tl.tensor,
    base_squared: tl.tensor,
    directions: tl.tuple,
) -> tl.tuple:
    """A tile's logits, its squared volumes and heights before the clamp, and each <q, u^m>."""
    along = [_dot(q, tl.trans(each)) for each in directions]
    height = tl.sum(q * q, 1)[:, None]
    for m in tl.static_range(len(directions)):
        height = height - along[m] * along[m]
    squared = height * base_squared[None, :]
    logits = _dot(q, tl.trans(key)) - job.beta * tl.sqrt(tl.maximum(squared, job.eps))
    if bias is not None:
        own = bias + (tl.program_id(0) // job.heads).to(tl.int64) * job.bias_by_sample
        inside = (rows < job.queries)[:, None] & (columns < job.keys)[None, :]
        logits += tl.load(own + rows.to(tl.int64)[:, None] * job.bias_by_query + columns[None, :], inside, 0.0)
    return tl.where((columns < job.keys)[None, :], logits, -float("inf")), squared, height, along


@triton.jit
def _slopes(
    job: tl.tuple, bias: tl.tensor, rows: tl.tensor, columns: tl.tensor, queries: tl.tuple, keys: tl.tuple
) -> tl.tuple:
    """A tile's weights after dropout, the gradients of its logits and squared volumes, and the last two of `_score`."""
    q, d_output, log_total, expected = queries
    key, value, base_squared, directions = keys
    logits, squared, height, along = _score(job, bias, rows, columns, q, key, base_squared, directions)
    weights = tl.exp(logits - log_total[:, None])
    dropped = weights * _kept(job, rows, columns)
    d_logits = dropped * _dot(d_output, tl.trans(value)) - weights * expected[:, None]
    slope = tl.where(squared > job.eps, -job.beta / 2 * tl.rsqrt(tl.maximum(squared, job.eps)), 0.0)
    return dropped, d_logits, d_logits * slope, height, along


@triton.jit
def _kept(job: tl.tuple, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Dropout's factors. They are keyed by the pair, so that every pass draws the same."""
    factors = tl.full((rows.shape[0], columns.shape[0]), 1, tl.float32)
    if job.dropout > 0:
        zero = tl.zeros(factors.shape, tl.int32)
        bits, _, _, _ = tl.philox(
            job.seed, zero + rows[:, None], zero + columns[None, :], zero + tl.program_id(0), zero, 7
        )
        factors = tl.where(tl.uint_to_uniform_float(bits) < job.dropout, 0.0, factors / (1 - job.dropout))
    return factors


@triton.jit
def _load_queries(job: tl.tuple, inputs: tl.tuple, outputs: tl.tuple, rows: tl.tensor) -> tl.tuple:
    output, log_total, d_output = outputs
    d_block = _load(d_output, rows, job.queries, job.value_width)
    expected = tl.sum(d_block * _load(output, rows, job.queries, job.value_width), 1)
    log_totals = tl.load(log_total + _numbers(rows, job.queries), rows < job.queries, 0.0)
    return _load(inputs.q, rows, job.queries, job.width), d_block, log_totals, expected


@triton.jit
def _load_keys(job: tl.tuple, inputs: tl.tuple, columns: tl.tensor) -> tl.tuple:
    key, value = (
        _load(inputs.key, columns, job.keys, job.width),
        _load(inputs.value, columns, job.keys, job.value_width),
    )
    base_squared = tl.load(inputs.base_squared + _numbers(columns, job.keys), columns < job.keys, 0.0)
    return key, value, base_squared, [_load(each, columns, job.keys, job.width) for each in inputs.directions]


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    # Three passes through the tensor cores are as exact as float32. One would blur the small heights.
    return tl.dot(left, right, input_precision="tf32x3")


@triton.jit
def _numbers(steps: tl.tensor, count: tl.tensor) -> tl.tensor:
    """The numbers of this head's steps among those of all samples and heads."""
    return tl.program_id(0).to(tl.int64) * count + steps


@triton.jit
def _places(steps: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    across = tl.arange(0, _padded(WIDTH))[None, :]
    return _numbers(steps, count)[:, None] * WIDTH + across, (steps < count)[:, None] & (across < WIDTH)


@triton.jit
def _load(tensor: tl.tensor, steps: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    places, inside = _places(steps, count, WIDTH)
    return tl.load(tensor + places, inside, 0.0)


@triton.jit
def _store(tensor: tl.tensor, steps: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr, values: tl.tensor) -> None:
    places, inside = _places(steps, count, WIDTH)
    tl.store(tensor + places, values, inside)


@triton.constexpr_function
def _padded(width: int) -> int:
    return max(16, 1 << (width - 1).bit_length())
