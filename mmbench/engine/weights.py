"""Keeping a run's selected weights, as safetensors. Frozen pretrained weights are left out."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
import xxhash
from torch import Tensor, nn

from mmbench.console import note
from mmbench.engine.origin import SEEN, Kept, Origin
from mmbench.errors import MMBenchError, UsageError, some_of
from mmbench.storage.atomic import write_atomically

State = dict[str, Tensor]


def snapshot(model: nn.Module, towers: nn.Module) -> State:
    learned = _learned(model, towers)
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in learned.items()}


def restore(model: nn.Module, towers: nn.Module, state: State) -> None:
    own, theirs = ({(name, each.shape) for name, each in s.items()} for s in (_learned(model, towers), state))
    if different := sorted({name for name, _ in own ^ theirs}):
        raise MMBenchError(f"The kept weights do not fit the model; these differ: {some_of(different)}.")
    model.load_state_dict(state, strict=False)


def save(path: Path, state: State, record: dict[str, Any], about: tuple[Origin, np.ndarray] | None = None) -> None:
    """With `about`, the origin and the marks of what was trained on, the file can be scored on other tasks."""
    state = state | ({SEEN: torch.from_numpy(about[1])} if about else {})
    metadata = {"training": json.dumps(record), "checksum": _checksum(state)}
    metadata |= {"origin": about[0].model_dump_json()} if about else {}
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
            state.pop(SEEN, None)
            return state, json.loads(metadata["training"])
    except safetensors.SafetensorError, KeyError, ValueError:
        pass
    note(f"{path} is damaged.")
    return None


def restore_kept(model: nn.Module, towers: nn.Module, kept: Kept) -> None:
    restore(model, towers, _state_of(kept))


def start_from(model: nn.Module, towers: nn.Module, kept: Kept) -> dict[str, list[str]]:
    """Take the weights that fit, as for another number of classes some do not. Return the others, by their fate."""
    own, theirs = _learned(model, towers), _state_of(kept)
    if not (fitting := {name: each for name, each in theirs.items() if name in own and own[name].shape == each.shape}):
        raise UsageError(f"No weight in {kept.path} fits this model. Keep the options that it was trained with.")
    model.load_state_dict(fitting, strict=False)
    fates = {
        # Towers that were frozen until now are as they should be: pretrained.
        "start afresh": [name for name in own if name not in fitting and not name.startswith("towers.")],
        "of the checkpoint are not used": [name for name in theirs if name not in fitting],
    }
    return {fate: names for fate, names in fates.items() if names}


def _state_of(kept: Kept) -> State:
    if (loaded := load(kept.path)) is None:
        raise UsageError(f"{kept.path} cannot be used. Train it again, with --force.")
    return loaded[0]


def _learned(model: nn.Module, towers: nn.Module) -> State:
    frozen = {id(parameter) for parameter in towers.parameters() if not parameter.requires_grad}
    return {name: tensor for name, tensor in model.state_dict(keep_vars=True).items() if id(tensor) not in frozen}


def _checksum(state: State) -> str:
    checksum = xxhash.xxh3_128()
    for name in sorted(state):
        checksum.update(state[name].flatten().view(torch.uint8).numpy().data)
    return checksum.hexdigest()
