"""The interface of a few-shot classification method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from mmbench.backbones.prompting import FrozenTowers
from mmbench.engine.method import Method
from mmbench.tasks.base_to_novel.images import Images
from mmbench.tasks.base_to_novel.options import PromptOptions

_WARM_UP_RATE = 1e-5


@dataclass(frozen=True)
class Classes:
    """The classes to choose among. In training these are the base classes, and no others."""

    names: Sequence[str]
    features: Tensor  # (C, D): unit features of the names in the dataset's template
    trained: Tensor | None  # (C,): each one's label in training; None if any was not trained on


@dataclass(frozen=True)
class ClassificationContext:
    """What a method needs in order to build its layers."""

    width: int  # D, of the space that images and texts share
    classes: int  # how many it will be trained on
    epochs: int
    seed: int
    towers: FrozenTowers


@dataclass(frozen=True)
class ClassificationBatch:
    images: Images
    classes: Classes
    labels: Tensor


class ClassificationMethod(Method):
    """Embeds the classes, then scores images against them. As it stands, it is the backbone's zero-shot classifier."""

    family = "base-to-novel"
    training_options = PromptOptions

    def __init__(self, options: Any, context: ClassificationContext) -> None:
        super().__init__(options)
        self.context = context

    def embed_classes(self, classes: Classes) -> Any:
        """Whatever `logits` needs of the classes, once for a whole test set. None leaves that set unscored."""
        return classes.features

    def logits(self, images: Images, embedded: Any) -> Tensor:
        """(B, C); higher is better."""
        return images.features @ embedded.T

    def parts(self, images: Images, embedded: Any) -> dict[str, Tensor]:
        """Other logits by name, such as each stream's alone. They are scored as `base_by_NAME` and so on."""
        return {}

    def diagnose(self) -> dict[str, float]:
        """Numbers to store with the run."""
        return {}

    def cross_entropy(self, batch: ClassificationBatch) -> Tensor:
        """The usual loss, for a method's `loss` to return or add to."""
        return cross_entropy(self.logits(batch.images, self.embed_classes(batch.classes)), batch.labels)

    def optimizer(self, tower_parameters: Sequence[nn.Parameter], steps: int) -> tuple[Optimizer, LRScheduler]:
        """CoOp's: SGD with momentum, the first epoch at 1e-5, and then a cosine that moves once an epoch."""
        rate, epochs = self.options.lr, self.context.epochs
        optimizer = torch.optim.SGD(self.parameters(), rate, momentum=0.9, weight_decay=self.options.weight_decay)

        def factor(step: int) -> float:
            epoch = step * epochs // steps
            return (1 + math.cos(math.pi * (epoch - 1) / epochs)) / 2 if epoch else min(1, _WARM_UP_RATE / rate)

        return optimizer, LambdaLR(optimizer, factor)
