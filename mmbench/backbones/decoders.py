"""Who decodes a frozen tower's inputs, and when."""

import gc
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Any

import torch

from mmbench.backbones.towers import Part
from mmbench.prefetch import in_bursts, prefetch
from mmbench.runtime import Runtime
from mmbench.side_by_side import can_fork

# Fewer passes are decoded sooner than processes start.
_PASSES_FOR_PROCESSES = 32


def decoded[T](
    read: Callable[[T], list[Part]], inputs: Sequence[T], runtime: Runtime, pass_size: int, media: bool
) -> Iterator[list[Part]]:
    """`map(read, inputs)`, for a tower that takes `pass_size` inputs at a time."""
    if runtime.on_cpu:
        return in_bursts(read, inputs, runtime.decoders, max(8 * pass_size, runtime.decoders))
    if not media:  # tokenisers take turns anyway
        return prefetch(read, inputs, 1, 4 * pass_size)
    if can_fork() and len(inputs) >= _PASSES_FOR_PROCESSES * pass_size:
        return _in_processes(read, inputs, runtime.decoders, pass_size)
    return prefetch(read, inputs, runtime.decoders, 4 * pass_size)


def _in_processes[T](
    read: Callable[[T], list[Part]], inputs: Sequence[T], workers: int, size: int
) -> Iterator[list[Part]]:
    """Threads would share one interpreter with each other, and with the thread that feeds the GPU."""

    def packed(own: Sequence[T]) -> Any:
        # Tensors would travel through /dev/shm, of which a container may have only 64 MB.
        try:
            return [[(part.values.numpy(), *part[1:]) for part in read(each)] for each in own]
        except Exception:
            return None

    bundles: Any = list(batched(inputs, size, strict=False))
    loader = torch.utils.data.DataLoader(
        bundles,
        batch_size=None,
        num_workers=workers,
        collate_fn=packed,
        multiprocessing_context="fork",
        worker_init_fn=lambda _: gc.freeze(),  # a copy must not free its parent's CUDA tensors
        generator=torch.Generator(),  # or it would draw from the run's
    )
    for own, found in zip(bundles, loader, strict=True):
        if found is None:  # here, the error keeps its type and its message
            yield from map(read, own)
        else:
            yield from ([Part(torch.from_numpy(values), *rest) for values, *rest in parts] for parts in found)
