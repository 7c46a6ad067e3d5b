"""The prediction that looks at no input."""

import torch
from torch import Tensor

from mmbench import FitOptions, FusionContext, FusionData, FusionInputs, FusionMethod


class Constant(FusionMethod):
    """What minimises the training loss: the commonest class, the median under L1, or the mean under MSE."""

    value: Tensor

    def __init__(self, options: FitOptions, context: FusionContext) -> None:
        super().__init__(options, context)
        self.register_buffer("value", torch.zeros(context.outputs))

    def fit(self, train: FusionData, validation: FusionData) -> None:
        if self.context.target == "classification":
            self.value.copy_(train.targets.bincount(minlength=self.context.outputs))
        else:
            targets = train.targets.flatten(end_dim=-2)
            self.value.copy_(
                targets.quantile(0.5, dim=0) if self.context.target == "sentiment" else targets.mean(dim=0)
            )

    def forward(self, inputs: FusionInputs) -> Tensor:
        return self.value.expand(*inputs.target_shape, -1)
