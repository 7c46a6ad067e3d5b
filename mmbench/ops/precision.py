"""Scores are compared at the last digit, so they never use half precision."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def full_precision(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """Turn autocast off and yield the tensors in float32, or in float64 if any of them is."""
    dtype = functools.reduce(torch.promote_types, (tensor.dtype for tensor in tensors), torch.float32)
    with torch.autocast(tensors[0].device.type, enabled=False):
        yield [tensor.to(dtype) for tensor in tensors]
