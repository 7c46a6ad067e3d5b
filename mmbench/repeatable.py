"""Left to itself, CUDA adds numbers in whatever order they arrive, and cuDNN's float32 has only ten bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

# torch's deterministic modes. Insisting throughout would stop any method with an operation that has no such algorithm.
_ASKING, _INSISTING = 1, 2
_FUSED_ATTENTION = ("ScaledDotProductEfficientAttention", "ScaledDotProductFlashAttention")


@contextmanager
def repeatable_cuda() -> Iterator[None]:
    deterministic: Any = torch.utils.deterministic
    mode, fills = torch.get_deterministic_debug_mode(), deterministic.fill_uninitialized_memory
    torch.set_deterministic_debug_mode(max(mode, _ASKING))
    deterministic.fill_uninitialized_memory = False
    # Recent GPUs prefer cuDNN's attention, which has no deterministic gradient at all.
    by_cudnn = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        with torch.backends.cudnn.flags(torch.backends.cudnn.enabled, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        deterministic.fill_uninitialized_memory = fills
        torch.backends.cuda.enable_cudnn_sdp(by_cudnn)


def order_attention_gradients(loss: Tensor) -> None:
    """Fused attention has a deterministic gradient, but takes it only when torch insists. So insist, there alone."""
    if torch.get_deterministic_debug_mode() != _ASKING:
        return
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
        if node.name().startswith(_FUSED_ATTENTION):
            node.register_prehook(lambda _: torch.set_deterministic_debug_mode(_INSISTING))
            node.register_hook(lambda *_: torch.set_deterministic_debug_mode(_ASKING))
