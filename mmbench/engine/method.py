"""The base of every method. It holds a model and a loss, and no device, process, checkpoint or metric code."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from mmbench.options import LoopOptions, TrainingOptions


class TowerParameters(list[nn.Parameter]):
    """Those of the towers that train with a method, also by the tower's name."""

    def __init__(self, towers: nn.Module) -> None:
        super().__init__(towers.parameters())
        self.by_tower = {name: list(tower.parameters()) for name, tower in towers.named_children()}


class Method(nn.Module):
    """Define `loss` to be trained by the engine's loop, `fit` to train yourself, or neither."""

    training_options: ClassVar[type[LoopOptions]] = TrainingOptions  # for a class that comes without a spec
    betas: ClassVar[tuple[float, float]] = (0.9, 0.98)
    epsilon = 1e-8
    decays: ClassVar[bool] = True  # whether the default schedule falls to zero over the budget
    cosine: ClassVar[bool] = False  # whether it does so along a cosine, and not a line

    def __init__(self, options: Any) -> None:
        super().__init__()
        self.options = options
        self._logged: dict[str, Tensor | float] = {}

    def log(self, **values: Tensor | float) -> None:
        """Add numbers, such as the terms of the loss, to this step's line of the log. A tensor gives its mean."""
        for name, value in values.items():
            self._logged[name] = value.detach().float().mean() if isinstance(value, Tensor) else float(value)

    def take_logged(self) -> dict[str, Tensor | float]:
        logged, self._logged = self._logged, {}
        return logged

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def fit(self, train: Any, validation: Any) -> None:
        raise NotImplementedError

    def optimizer(self, tower_parameters: TowerParameters, steps: int) -> tuple[Optimizer, LRScheduler]:
        """AdamW with a linear warm-up, and then a decay. The schedule is stepped after every batch."""
        options = self.options
        towers = [(own, self.tower_rate(name)) for name, own in tower_parameters.by_tower.items()]
        groups = [
            {"params": chosen, "lr": rate, "weight_decay": options.weight_decay if matrices else 0.0}
            for parameters, rate in ((list(self.parameters()), options.lr), *towers)
            for matrices in (True, False)
            if (chosen := [p for p in parameters if p.requires_grad and (p.ndim > 1) == matrices])
        ]
        optimizer = torch.optim.AdamW(groups, betas=self.betas, eps=self.epsilon, fused=True)
        rising = self.warmup_steps(steps)

        def factor(step: int) -> float:
            left = (steps - step) / max(1, steps - rising) if self.decays else 1
            return min((step + 1) / (rising + 1), math.sin(math.pi / 2 * min(1, left)) ** 2 if self.cosine else left)

        return optimizer, LambdaLR(optimizer, factor)

    def tower_rate(self, tower: str) -> float:
        """The default optimiser's rate for the `text`, `image` or `audio` tower."""
        return self.options.encoder_lr

    def warmup_steps(self, steps: int) -> int:
        return round(self.options.warmup * steps)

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


class Objective(nn.Module):
    """A method and its towers as one model, whose forward pass is the loss, which is where DDP has to see them run."""

    def __init__(self, method: Method, towers: nn.Module, loss: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.method, self.towers, self._loss = method, towers, loss

    def forward(self, batch: Any) -> Tensor:
        return self._loss(batch)
