"""What a run cost, and what it ran on."""

import functools
import platform
import shutil
import subprocess
import sys
import threading
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import psutil
import torch
from torch import Tensor, nn

from mmbench.runtime import Runtime

_PACKAGES = ("mmbench", "torch", "transformers", "accelerate", "peft", "av", "pillow", "numpy")


def package_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


@functools.cache
def git_state(method: type) -> dict[str, Any] | None:
    """The commit of the repository that holds a method's package, and whether that package differs from it."""
    package = sys.modules.get(method.__module__.partition(".")[0])
    if not (file := getattr(package, "__file__", None)) or not shutil.which("git"):
        return None
    own = "." if Path(file).name == "__init__.py" else Path(file).name

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "--literal-pathspecs", *words]
        done = subprocess.run(command, cwd=Path(file).parent, capture_output=True, text=True, errors="replace")
        return "" if done.returncode else done.stdout.strip()

    # An installed copy may lie in a folder that some other project's repository ignores.
    if git("ls-files", "--cached", "--others", "--exclude-standard", "--", own) and (head := git("rev-parse", "HEAD")):
        changes = git("status", "--porcelain", "--untracked-files=all", "--", own).splitlines()
        return {"commit": head, "dirty": any("__pycache__" not in line for line in changes)}
    return None


def hardware(runtime: Runtime) -> dict[str, Any]:
    return {
        "device": torch.cuda.get_device_name(runtime.device) if runtime.device.type == "cuda" else runtime.device.type,
        "cpu": torch.cpu.get_capabilities().get("cpu_name") or platform.machine(),
        "threads": torch.get_num_threads(),
        "processes": runtime.processes,
    }


class Activations(torch.autograd.graph.saved_tensors_hooks):
    """Counts what a forward pass keeps for its gradient. Unlike peak memory, that owes nothing to earlier runs."""

    def __init__(self) -> None:
        super().__init__(self._count, lambda tensor: tensor)
        self.bytes = 0
        self._seen = set[int]()

    def _count(self, tensor: Tensor) -> Tensor:
        weight = isinstance(tensor if tensor._base is None else tensor._base, nn.Parameter)
        if not (weight or tensor.is_sparse) and (storage := tensor.untyped_storage()).data_ptr() not in self._seen:
            self._seen.add(storage.data_ptr())
            self.bytes += storage.nbytes()
        return tensor.detach()


class PeakMemory:
    """The most memory held inside a block. The system keeps only a lifetime peak, so the host is sampled."""

    def __init__(self, device: torch.device) -> None:
        self.peaks = {"host": 0}
        self._device = device
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> Self:
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()
        if self._device.type == "cuda":
            self.peaks["device"] = torch.cuda.max_memory_allocated(self._device)

    def _sample(self) -> None:
        process = psutil.Process()
        while True:
            self.peaks["host"] = max(self.peaks["host"], process.memory_info().rss)
            if self._done.wait(0.05):
                return
