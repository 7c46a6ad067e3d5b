"""Who decodes a frozen tower's inputs, and when."""

import gc
import mmap
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import batched
from typing import Any

import torch

from mmbench.backbones.towers import Part
from mmbench.prefetch import in_bursts
from mmbench.runtime import Runtime
from mmbench.side_by_side import can_fork

# Threads decode this many passes at a time, and do so sooner than processes start.
_BURST_PASSES = 8
_AHEAD = 2  # passes for each process
_SLOT_BYTES = 1 << 28  # only those that are written take memory


def decoded[T](
    read: Callable[[T], list[Part]], inputs: Sequence[T], runtime: Runtime, pass_size: int
) -> Iterator[list[Part]]:
    """`map(read, inputs)`, for a tower that takes `pass_size` inputs at a time."""
    burst = max(_BURST_PASSES * pass_size, runtime.decoders)
    if runtime.on_cpu or len(inputs) <= burst or not can_fork():
        return in_bursts(read, inputs, runtime.decoders, burst)
    return _in_processes(read, list(batched(inputs, pass_size, strict=False)), runtime.decoders)


def _in_processes[T](read: Callable[[T], list[Part]], passes: Sequence[Sequence[T]], most: int) -> Iterator[list[Part]]:
    """Threads would share one interpreter with each other, and with the thread that feeds the GPU.

    The parts come back through anonymous shared memory. A pipe is slower, and a container's /dev/shm may have 64 MB.
    """
    workers = min(most, len(passes))

    def fill(number: Any) -> bool:
        (slot := slots[number % len(slots)]).seek(0)
        try:
            found = [[(part.values.numpy(), *part[1:]) for part in read(each)] for each in passes[number]]
            pickle.dump(found, slot, protocol=5)
        except Exception:
            return False
        return True

    numbers: Any = range(len(passes))
    loader = torch.utils.data.DataLoader(
        numbers,
        batch_size=None,
        num_workers=workers,
        prefetch_factor=_AHEAD,
        collate_fn=fill,
        multiprocessing_context="fork",
        worker_init_fn=lambda _: gc.freeze(),  # a copy must not free its parent's CUDA tensors
        generator=torch.Generator(),  # or it would draw from the run's
    )
    with ExitStack() as stack:
        # One for each pass that is under way, and one for the pass that is being taken.
        slots = [stack.enter_context(mmap.mmap(-1, _SLOT_BYTES)) for _ in range(_AHEAD * workers + 1)]
        for number, filled in enumerate(loader):
            if filled:
                for parts in pickle.loads(slots[number % len(slots)]):
                    yield [Part(torch.from_numpy(values), *rest) for values, *rest in parts]
            else:  # here, an error keeps its type and its message
                yield from map(read, passes[number])
