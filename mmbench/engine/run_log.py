"""What a training does, step by step: as JSON Lines, and for any trackers. It also notices a loss that diverges."""

import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmbench.console import launched_processes
from mmbench.errors import MMBenchError, some_of

# Values stay on the device for this long, so that a GPU does not wait for the host at each step.
_HOLD_SECONDS = 1.0
_HOLD_STEPS = 8  # several processes count steps, so that all notice a diverged loss together


class Diverged(MMBenchError):
    pass


class _Step(NamedTuple):
    line: dict[str, Any]
    ids: Sequence[str]


class RunLog:
    def __init__(self, path: Path | None, trackers: Sequence[str] = (), about: Mapping[str, Any] | None = None) -> None:
        """Without a `path`, as in every process but the main one, it only checks."""
        self.path, self._held, self._read_at = path, list[_Step](), time.perf_counter()
        self._trackers = [_tracker(name, path, about or {}) for name in trackers] if path else []

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path else 0

    def begin_at(self, size: int) -> None:
        """Forget what was written after a checkpoint, since those steps are taken again."""
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.truncate(min(size, file.tell()))

    def step(self, line: dict[str, Any], ids: Sequence[str]) -> None:
        self._held.append(_Step(line, ids))
        waiting_is_free = line["loss"].device.type == "cpu"
        due = (
            len(self._held) >= _HOLD_STEPS
            if launched_processes() > 1
            else time.perf_counter() - self._read_at > _HOLD_SECONDS
        )
        if due or (waiting_is_free and not math.isfinite(line["loss"])):
            self.flush()

    def flush(self) -> None:
        """Raises `Diverged` for the first step whose loss or gradient was not finite."""
        held, self._held = self._held, []
        lines = _as_numbers([step.line for step in held])
        seconds, self._read_at = time.perf_counter() - self._read_at, time.perf_counter()
        speed = sum(len(step.ids) for step in held) / seconds
        self._write([line | {"examples_per_second": speed} for line in lines])
        for line, step in zip(lines, held, strict=True):
            if bad := [name for name in ("loss", "gradient_norm") if not math.isfinite(line.get(name, 0))]:
                raise Diverged(
                    f"the {bad[0].removesuffix('_norm')} was not finite in epoch {line['epoch']}, at step "
                    f"{line['step']:,}. Try a lower method.lr, or look at that batch: {some_of(step.ids, 64)}."
                )

    def event(self, line: dict[str, Any]) -> None:
        """A line that is no step, such as a validation score. Its time does not count as training."""
        self._write(_as_numbers([line]))
        self._read_at = time.perf_counter()

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.finish()

    def _write(self, lines: Sequence[dict[str, Any]]) -> None:
        if not self.path:
            return
        finite = [{k: v if v is not None and math.isfinite(v) else None for k, v in line.items()} for line in lines]
        with self.path.open("a", encoding="utf-8") as file:
            file.writelines(f"{json.dumps({'step': line['step']} | line)}\n" for line in finite)
        for tracker in self._trackers:
            for line in finite:
                tracker.log({k: v for k, v in line.items() if k != "step" and v is not None}, step=line["step"])


def _as_numbers(lines: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """With one transfer from the device for them all."""
    tensors = [value for line in lines for value in line.values() if isinstance(value, Tensor)]
    numbers = iter(
        torch.stack([each.to(tensors[0].device, torch.float32) for each in tensors]).tolist() if tensors else ()
    )
    return [{name: next(numbers) if isinstance(v, Tensor) else v for name, v in line.items()} for line in lines]


def _tracker(name: str, path: Path, about: Mapping[str, Any]) -> Any:
    from accelerate.tracking import TensorBoardTracker, WandBTracker

    run = "{task}/{method}/seed{seed}".format(**about).replace(":", "-") + f"-{path.stem[:8]}"
    if name == "tensorboard":
        tracker = TensorBoardTracker(run, path.parent / name)
    else:
        tracker = WandBTracker(os.environ.get("WANDB_PROJECT", "mmbench"), name=run, config=about, dir=path.parent)
    tracker.start()
    return tracker
