"""All that an unfinished training needs in order to go on, saved now and then."""

import pickle
import random
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmbench.console import note
from mmbench.runtime import Runtime
from mmbench.storage.atomic import remove_with_drafts, replacing

_STEPS_BETWEEN_VOTES = 16  # several processes must agree on the time, and asking is not free


class Saves:
    def __init__(self, path: Path, runtime: Runtime, seconds: float) -> None:
        self.path, self._runtime, self._seconds = path, runtime, seconds
        self._due = time.monotonic() + seconds

    def is_due(self, step: int = 0) -> bool:
        if self._runtime.processes > 1 and self._seconds and step % _STEPS_BETWEEN_VOTES:
            return False
        return self._runtime.from_main(time.monotonic() >= self._due)

    def save(self, state: dict[str, Any]) -> None:
        runtime, started = self._runtime, time.monotonic()
        generators = runtime.unshare([_generators(runtime.device)])
        if runtime.is_main:
            with replacing(self.path) as file:
                try:
                    torch.save(state | {"generators": generators, "precision": runtime.precision}, file)
                except RuntimeError as error:  # torch hides a full disk, or Ctrl-C, behind a check of its own
                    raise error.__context__ or error from None
        # A large model or a slow disk stretches the interval, so that saving takes a twentieth of the time at most.
        self._due = time.monotonic() + (self._seconds and max(self._seconds, 20 * (time.monotonic() - started)))

    def load(self) -> dict[str, Any] | None:
        """None if there is nothing to go on from. Otherwise the random generators are now as they were."""
        runtime = self._runtime
        if (state := runtime.from_main(self._read() if runtime.is_main else None)) is not None:
            _set_generators(state["generators"][runtime.rank % len(state["generators"])], runtime.device)
        return state

    def discard(self) -> None:
        if self._runtime.is_main:
            remove_with_drafts(self.path)

    def _read(self) -> dict[str, Any] | None:
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.testzip():  # torch writes checksums, and never reads them
                    raise zipfile.BadZipFile
            state = torch.load(self.path, "cpu", weights_only=True)
        except FileNotFoundError:
            return None
        except zipfile.BadZipFile, pickle.UnpicklingError, OSError, RuntimeError, ValueError, EOFError:
            note(f"{self.path} is damaged, so this training starts again.")
            return None
        if state["precision"] != self._runtime.precision:
            note(f"This training began in {state['precision']}, so in {self._runtime.precision} it starts again.")
            return None
        return state


def _generators(device: torch.device) -> dict[str, Any]:
    kind, words, *rest = np.random.get_state()
    states = {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(words).tolist(), *rest),
        "cpu": torch.get_rng_state(),
    }
    return states | ({} if device.type == "cpu" else {device.type: torch.get_device_module(device).get_rng_state()})


def _set_generators(states: dict[str, Any], device: torch.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type])
