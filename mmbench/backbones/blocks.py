"""What the towers around transformers models know about the blocks inside."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

LORA_TARGETS = ("q_proj", "v_proj", "query", "value")


@contextmanager
def finishing_only(block: Any, place: slice) -> Iterator[None]:
    """After its attention the block works on one position, which spares three quarters of it. The others are void."""

    def narrowed(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0][:, place]

    with (
        block.self_attn.out_proj.register_forward_pre_hook(narrowed),
        block.layer_norm2.register_forward_pre_hook(narrowed),
    ):
        yield
