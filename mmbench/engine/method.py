"""The base of every method. It holds a model and a loss, and no device, process, checkpoint or metric code."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from mmbench.options import LoopOptions, TrainingOptions


class Method(nn.Module):
    """Define `loss` to be trained by the engine's loop, `fit` to train yourself, or neither."""

    training_options: ClassVar[type[LoopOptions]] = TrainingOptions  # for a class that comes without a spec
    betas: ClassVar[tuple[float, float]] = (0.9, 0.98)
    decays: ClassVar[bool] = True  # whether the default schedule falls to zero over the budget
    cosine: ClassVar[bool] = False  # whether it does so along a cosine, and not a line

    def __init__(self, options: Any) -> None:
        super().__init__()
        self.options = options

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def fit(self, train: Any, validation: Any) -> None:
        raise NotImplementedError

    def optimizer(self, tower_parameters: Sequence[nn.Parameter], steps: int) -> tuple[Optimizer, LRScheduler]:
        """AdamW with a linear warm-up, and then a decay. The schedule is stepped after every batch."""
        options = self.options
        groups = [
            {"params": chosen, "lr": rate, "weight_decay": options.weight_decay if matrices else 0.0}
            for parameters, rate in ((list(self.parameters()), options.lr), (tower_parameters, options.encoder_lr))
            for matrices in (True, False)
            if (chosen := [p for p in parameters if p.requires_grad and (p.ndim > 1) == matrices])
        ]
        optimizer = torch.optim.AdamW(groups, betas=self.betas, fused=True)
        rising = round(options.warmup * steps)

        def factor(step: int) -> float:
            left = (steps - step) / max(1, steps - rising) if self.decays else 1
            return min((step + 1) / (rising + 1), math.sin(math.pi / 2 * min(1, left)) ** 2 if self.cosine else left)

        return optimizer, LambdaLR(optimizer, factor)

    def after_step(self) -> None:
        """Called after each optimiser step, without gradients."""

    def after_epoch(self, epoch: int) -> None:
        """Called after each epoch, counted from 1, before validation."""

    def finalize(self) -> None:
        """Called once the selected weights are back in place."""

    @classmethod
    def defines(cls, name: str) -> bool:
        """Whether a subclass has a version of its own of `loss` or `fit`."""
        return getattr(cls, name) is not getattr(Method, name)
