"""Keeping a run's selected weights, as safetensors. Frozen pretrained weights are left out."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import xxhash
from torch import Tensor

from mmbench.console import note
from mmbench.engine.interfaces import Trial
from mmbench.errors import MMBenchError, some_of
from mmbench.storage.atomic import write_atomically

State = dict[str, Tensor]


def snapshot(trial: Trial) -> State:
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in _learned(trial).items()}


def restore(trial: Trial, state: State) -> None:
    if different := _learned(trial).keys() ^ state.keys():
        raise MMBenchError(f"The kept weights do not fit the model; these differ: {some_of(sorted(different))}.")
    trial.model.load_state_dict(state, strict=False)


def save(path: Path, state: State, record: dict[str, Any]) -> None:
    metadata = {"training": json.dumps(record), "checksum": _checksum(state)}
    write_atomically(path, safetensors.torch.save(state, metadata))


def load(path: Path) -> tuple[State, dict[str, Any]] | None:
    """What `save` wrote, or None if the file is absent or damaged."""
    if not path.exists():
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
        state = safetensors.torch.load_file(path)
        if metadata["checksum"] == _checksum(state):
            return state, json.loads(metadata["training"])
    except (safetensors.SafetensorError, KeyError, ValueError):
        pass
    note(f"{path} is damaged; training again.")
    return None


def _learned(trial: Trial) -> State:
    frozen = {id(parameter) for parameter in trial.towers.parameters() if not parameter.requires_grad}
    return {name: tensor for name, tensor in trial.model.state_dict(keep_vars=True).items() if id(tensor) not in frozen}


def _checksum(state: State) -> str:
    checksum = xxhash.xxh3_128()
    for name in sorted(state):
        checksum.update(state[name].flatten().view(torch.uint8).numpy().data)
    return checksum.hexdigest()
