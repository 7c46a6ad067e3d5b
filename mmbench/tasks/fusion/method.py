"""The interface of a fusion method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import cross_entropy, l1_loss, mse_loss

from mmbench.engine.method import Method
from mmbench.tasks.fusion.method_options import FusionOptions
from mmbench.tasks.fusion.options import Target
from mmbench.tasks.fusion.pictures import PictureEncoder
from mmbench.tasks.fusion.stream import Streams

_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sentiment": l1_loss,
    "regression": mse_loss,
    "classification": cross_entropy,
}


@dataclass(frozen=True)
class FusionContext:
    """What a method needs in order to build its layers."""

    shapes: Mapping[str, tuple[int, ...]]  # of one step of each modality: (width,) or (C, H, W)
    steps: Mapping[str, int]  # of each modality's longest training sample
    aligned: bool  # whether step t is one moment in all modalities; their batches then have one length
    target: Target
    outputs: int  # classes, or values to regress
    per_step: bool  # whether every step has a target
    seed: int

    @property
    def pictures(self) -> list[str]:
        return [name for name, shape in self.shapes.items() if len(shape) == 3]

    def loss(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """The task's loss: L1 for sentiment, MSE for other regression, cross-entropy for classes."""
        return _LOSSES[self.target](predictions.float(), targets)


@dataclass(frozen=True)
class FusionInputs:
    streams: Streams
    target_shape: tuple[int, ...]  # (B,), or (B, T) if every step has a target


@dataclass(frozen=True)
class FusionBatch:
    inputs: FusionInputs
    targets: Tensor  # (B,) class numbers, or (*target_shape, outputs) values


class FusionData:
    """A whole split, for a method's own `fit`. Its inputs are loaded when first read."""

    def __init__(self, inputs: Callable[[], FusionInputs], targets: Tensor) -> None:
        self._inputs, self.targets = inputs, targets

    @cached_property
    def inputs(self) -> FusionInputs:
        return self._inputs()


class FusionMethod(Method):
    """Define `fuse`. Pictures have become vectors by then, through a CNN that trains with the method."""

    family = "fusion"
    training_options = FusionOptions
    betas = (0.9, 0.999)
    # Early stopping may come at any epoch, so the rate cannot be planned to fall.
    decays = False

    def __init__(self, options: Any, context: FusionContext) -> None:
        super().__init__(options)
        self.context = context
        cnns = {name: PictureEncoder(*context.shapes[name]) for name in context.pictures}
        self.cnns = nn.ModuleList(cnns.values())
        self.widths = {name: cnns[name].width if name in cnns else shape[0] for name, shape in context.shapes.items()}

    def forward(self, inputs: FusionInputs) -> Tensor:
        return self.fuse(self.embed(inputs.streams))

    def embed(self, streams: Streams) -> Streams:
        """Every stream as (B, T, `widths[name]`), with zeros for padding."""
        cnns = dict(zip(self.context.pictures, self.cnns, strict=True))
        return {
            name: cnns[name](streams[name]) if name in cnns else streams[name].zero_padded() for name in self.widths
        }

    def fuse(self, streams: Streams) -> Tensor:
        """(B, outputs) logits or values, or (B, T, outputs) if every step has a target."""
        raise NotImplementedError(f"{type(self).__name__} defines neither fuse nor forward")

    def loss(self, batch: FusionBatch) -> Tensor:
        return self.context.loss(self(batch.inputs), batch.targets)

    def diagnose(self, inputs: FusionInputs) -> dict[str, Tensor]:
        """Named (B,) values for test samples. Their means, without any NaN, are stored with the run."""
        return {}

    @classmethod
    def defines(cls, name: str) -> bool:
        # Every fusion method has the task's loss, unless it brings a `fit` of its own.
        if name == "loss" and cls.loss is FusionMethod.loss:
            return not super().defines("fit")
        return super().defines(name)
