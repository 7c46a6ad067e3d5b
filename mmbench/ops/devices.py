"""Moving data without making the host wait, so that it can prepare the next step while a GPU takes this one."""

from typing import Any

import torch
from torch import Tensor


def to_device(values: Any, device: torch.device | str, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor, an array or lists of numbers, on the device. The source must not be changed afterwards."""
    source, device = torch.as_tensor(values, dtype=dtype), torch.device(device)
    if source.device.type != "cpu" or device.type == "cpu":
        return source.to(device)
    moved = (source.contiguous().pin_memory() if device.type == "cuda" else source).to(device, non_blocking=True)
    vars(moved)["_source"] = source
    return moved


def on_host(tensor: Tensor) -> Tensor:
    """The source of a tensor that `to_device` made, which takes no wait. Any other is copied."""
    return vars(tensor)["_source"] if "_source" in vars(tensor) else tensor.cpu()
