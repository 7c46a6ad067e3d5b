"""The activations of SigLIP and CLIP, for inference on a CPU, where torch's own take a tenth of a pass."""

import math

import torch
from torch import Tensor, nn

# Both are x sigmoid(a x + b x^3), since 1 + tanh(u) = 2 sigmoid(2 u).
_FACTORS = {"gelu_pytorch_tanh": (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)), "quick_gelu": (1.702, 0)}
_PIECE = 1 << 17  # values that stay in the processor's cache


class InPlaceGelu(nn.Module):
    def __init__(self, plain: nn.Module, linear: float, cubic: float) -> None:
        super().__init__()
        self.plain, self.linear, self.cubic = plain, linear, cubic

    def forward(self, states: Tensor) -> Tensor:
        suits = states.is_cpu and states.dtype in (torch.float32, torch.bfloat16) and not torch.compiler.is_compiling()
        if not suits or torch.is_grad_enabled() or not states.is_contiguous():
            return self.plain(states)
        linear = states.new_tensor(self.linear, dtype=torch.float32)
        for piece in states.view(-1).split(_PIECE):
            exact = piece.float()  # so that bfloat16 is rounded once
            piece.copy_(exact.mul_(torch.addcmul(linear, exact, exact, value=self.cubic).mul_(exact).sigmoid_()))
        return states


def quicken_activations(model: nn.Module) -> None:
    """In every MLP of a transformers model that has one of the two. It is given a linear layer's fresh output."""
    for layer in list(model.modules()):
        name = getattr(getattr(layer, "config", None), "hidden_act", None)
        if isinstance(plain := getattr(layer, "activation_fn", None), nn.Module) and name in _FACTORS:
            layer.activation_fn = InPlaceGelu(plain, *_FACTORS[name])
