"""What towers produce and methods consume."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmbench.ops import to_device


@dataclass(frozen=True)
class Features:
    """One modality of a batch. Rows whose input is absent hold zeros and are False in `present`."""

    pooled: Tensor  # (B, d); from a tower, these are unit vectors
    present: Tensor  # (B,)
    tokens: Tensor | None = None  # (B, L, w), if the method asked for them
    token_mask: Tensor | None = None  # (B, L)

    def __len__(self) -> int:
        return len(self.pooled)

    def __getitem__(self, rows: Any) -> Features:
        return self.map(lambda tensor: tensor[rows])

    def with_pooled(self, pooled: Tensor) -> Features:
        return replace(self, pooled=pooled)

    def to(self, device: torch.device | str) -> Features:
        return self.map(lambda tensor: to_device(tensor, device))

    def map(self, function: Callable[[Tensor], Tensor]) -> Features:
        changed: dict[str, Any] = {name: function(tensor) for name, tensor in self._tensors().items()}
        return replace(self, **changed)

    @staticmethod
    def join(batches: Sequence[Features]) -> Features:
        names = batches[0]._tensors()
        joined: dict[str, Any] = {name: _joined([getattr(batch, name) for batch in batches]) for name in names}
        return replace(batches[0], **joined)

    def _tensors(self) -> dict[str, Tensor]:
        return {f.name: tensor for f in fields(self) if (tensor := getattr(self, f.name)) is not None}


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    """Batches of tokens may have been padded to different lengths."""
    if len({each.shape[1:] for each in tensors}) == 1:
        return torch.cat(list(tensors))
    return pad_sequence([row for each in tensors for row in each], batch_first=True)
