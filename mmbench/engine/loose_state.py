"""The part of a method's state that is in neither parameters nor buffers, so that a training can still resume."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
_TENSOR = " tensor"  # the key of a saved tensor, with whether it was on the device


class LooseState:
    """Its generators, and any numbers, tensors and containers of them that training has changed."""

    def __init__(self, method: torch.nn.Module, device: torch.device) -> None:
        self._modules, self._device = list(method.modules()), device
        self._first = {place: _mark(value) for place, value in self._attributes().items()}

    def state_dict(self) -> dict[tuple[int, str], Any]:
        def stored(leaf: Any) -> Any:
            return {_TENSOR: (leaf.detach(), leaf.device.type != "cpu")} if isinstance(leaf, torch.Tensor) else leaf

        return {
            place: value.get_state() if isinstance(value, torch.Generator) else _mapped(stored, value)
            for place, value in self._attributes().items()
            if isinstance(value, torch.Generator) or _mark(value) not in (None, self._first.get(place))
        }

    def load_state_dict(self, state: dict[tuple[int, str], Any]) -> None:
        def restored(leaf: Any) -> Any:
            return leaf[_TENSOR][0].to(self._device if leaf[_TENSOR][1] else "cpu") if isinstance(leaf, dict) else leaf

        for (number, name), value in state.items():
            if isinstance(value, torch.Tensor):
                getattr(self._modules[number], name).set_state(value)
            else:
                setattr(self._modules[number], name, _mapped(restored, value))

    def _attributes(self) -> dict[tuple[int, str], Any]:
        pairs = ((number, pair) for number, module in enumerate(self._modules) for pair in vars(module).items())
        return {(number, name): value for number, (name, value) in pairs if name not in _OF_EVERY_MODULE}


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(change, each) for each in value)
    if type(value) is dict and _TENSOR not in value:
        return {_mapped(change, key): _mapped(change, each) for key, each in value.items()}
    return change(value)


def _mark(value: Any) -> str | None:
    """Text that changes when the value does. None for one that could not be loaded without running code."""

    def leaf_mark(leaf: Any) -> Any:
        if type(leaf) not in (torch.Tensor, int, float, bool, str, type(None)):
            raise TypeError
        return (id(leaf), leaf._version) if isinstance(leaf, torch.Tensor) else leaf

    with suppress(TypeError):
        return repr(_mapped(leaf_mark, value))
    return None
