"""The device, the precision and the other processes, behind one accelerate `Accelerator`."""

import atexit
import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import broadcast, broadcast_object_list, gather_object
from torch import Tensor

from mmbench.prefetch import prefetch
from mmbench.repeatable import repeatable_cuda

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Sums then round the same, however many cores there are."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Runtime:
    def __init__(self, precision: str, small_model: bool = False) -> None:
        # accelerate fixes its own mixed precision once for a whole process, but a notebook may want
        # fp32 after bf16. So autocast is applied here, and accelerate handles devices and processes.
        self.accelerator = Accelerator(
            cpu=not torch.accelerator.is_available(),
            mixed_precision="no",
            kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
        )
        self.device: torch.device = self.accelerator.device
        self.rank: int = self.accelerator.process_index
        self.processes: int = self.accelerator.num_processes
        if self.processes > 1 and self.on_cpu:
            atexit.register(_let_gloo_finish)
        self.precision: str = self.from_main(self._best_precision(small_model) if precision == "auto" else precision)
        self.dtype = _DTYPES[self.precision]
        self.decoders = min(
            16, torch.get_num_threads() if self.on_cpu else max(1, (os.process_cpu_count() or 1) // self.processes)
        )
        self.clock: Callable[[], float] = time.perf_counter  # for what a run costs
        self.rebatch: int | None = None  # `mmbench check` sets it, to see that no result depends on a pass's other rows

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def autocast(self) -> torch.autocast:
        half = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if half else None, enabled=half)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """torch's settings for this device."""
        with ExitStack() as settings:
            if self.device.type == "cuda":
                settings.enter_context(repeatable_cuda())
                # The host only copies, and beside busy decoders its threads wait for each other at every copy.
                settings.enter_context(one_torch_thread())
            yield

    @contextmanager
    def one_thread(self) -> Iterator[None]:
        decoders, self.decoders = self.decoders, 1
        try:
            with one_torch_thread():
                yield
        finally:
            self.decoders = decoders

    def read_ahead[T](self, load: Callable[[Any], T], batches: Iterable[Any]) -> Iterator[T]:
        """Load batches while a GPU is busy. On a CPU that would only take cores from the model."""
        return map(load, batches) if self.on_cpu else prefetch(load, batches, workers=1, ahead=2)

    def passes(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        """These rows in passes without gradients."""
        if self.rebatch:
            rows, size = np.random.default_rng(0).permutation(rows), self.rebatch
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def share[T](self, work: Sequence[T]) -> Sequence[T]:
        """This process's part of `work`."""
        return work[self.rank :: self.processes]

    def unshare[T](self, results: list[T]) -> list[T]:
        """The results for every process's `share`, in the order of the work."""
        if self.processes == 1:
            return results
        parts = gather_object([results])
        return [parts[index % self.processes][index // self.processes] for index in range(sum(map(len, parts)))]

    def from_main[T](self, value: T) -> T:
        """The main process's value, so that all processes take the same decision."""
        return value if self.processes == 1 else broadcast_object_list([value])[0]

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give every process the main one's batch-norm statistics, so that all score with the weights that are kept."""
        if self.processes > 1:
            broadcast([buffer for buffer in model.buffers() if buffer.is_floating_point() and buffer.is_contiguous()])

    def turns_to_fill[T](self, missing: Callable[[], list[T]]) -> Iterator[Sequence[T]]:
        """The keys that this process should put in a cache, until `missing` finds none."""
        if self.processes > 1:
            if own := self.share(self.from_main(missing())):
                yield own
            self.accelerator.wait_for_everyone()
        # With several processes, anything still missing lies in another machine's cache.
        if rest := missing():
            yield rest

    def weighted_share(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """This process's rows of a batch, and their weight in `mean_loss`. An empty share still takes the step."""
        own = rows[self.rank :: self.processes]
        return own if len(own) else rows[:1], len(own) * self.processes / len(rows)

    def mean_loss(self, loss: Tensor, weight: float) -> Tensor:
        """The mean over the joined batch, from each process's mean over its `weighted_share`."""
        return loss if self.processes == 1 else self.gather(weight * loss[None], self.processes).mean()

    def even_share[T](self, batch: Sequence[T]) -> list[T]:
        """This process's rows of a batch. All get equally many; `gather` drops the rows that pad the last."""
        size = -(-len(batch) // self.processes)
        return [batch[index % len(batch)] for index in range(self.rank * size, (self.rank + 1) * size)]

    def gather(self, rows: Tensor, total: int) -> Tensor:
        """The `total` rows of a batch from every process's `even_share`, with gradients."""
        return rows if self.processes == 1 else _Gather.apply(rows, self)[:total]

    def _best_precision(self, small_model: bool) -> str:
        if (launched := os.environ.get("ACCELERATE_MIXED_PRECISION")) in ("bf16", "fp16"):
            return str(launched)
        if self.device.type == "cuda":
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        # Emulated bfloat16 is several times slower than float32, and a small model gains nothing from it.
        if self.on_cpu and not small_model:
            flags = torch.cpu.get_capabilities()
            if flags.get("avx512_bf16") or flags.get("amx_bf16"):
                return "bf16"
        return "fp32"


@functools.cache  # once, however many runtimes there were
def _let_gloo_finish() -> None:
    """Its threads need the GIL to free the last tensors that they sent, and abort the process if Python has shut down.

    Destroying the process group does not wait for them, and a barrier would hang once another process has failed.
    """
    time.sleep(0.2)


class _Gather(torch.autograd.Function):
    """Every process computes the same loss on the joined batch, so each already holds the whole gradient of
    its own rows. It is scaled by the process count only because DDP then averages over the processes."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, runtime: Runtime) -> Tensor:
        ctx.runtime = runtime
        return runtime.accelerator.gather(rows.contiguous())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0].chunk(ctx.runtime.processes)[ctx.runtime.rank] * ctx.runtime.processes, None
