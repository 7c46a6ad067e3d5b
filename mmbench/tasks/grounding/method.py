"""The interface of a grounding method."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mmbench.engine.method import Method
from mmbench.tasks.grounding.inputs import Expressions, Pictures


@dataclass(frozen=True)
class GroundingContext:
    """What a method needs in order to build its layers. Without `Needs(maps=True)`, it has no shapes."""

    maps: Sequence[tuple[int, int, int]]  # each map's channels, height and width, finest first
    token_width: int
    expressions: int  # of a picture in a training step
    seed: int


@dataclass(frozen=True)
class GroundingBatch:
    """Pictures with their answers. An expression that no box points to is a negative, taken from another picture."""

    pictures: Pictures
    expressions: Expressions
    boxes: Tensor  # (B, G, 4) in pixels, padded with zeros
    meant_by: Tensor  # (B, G): which of the picture's own expressions means each box, counted from 0; -1 for padding


class GroundingMethod(Method):
    """Finds one box for each expression."""

    family = "grounding"

    def __init__(self, options: Any, context: GroundingContext) -> None:
        super().__init__(options)
        self.context = context

    def predict(self, pictures: Pictures, expressions: Expressions) -> Any:
        """(Q, 4) boxes as x1, y1, x2, y2 in pixels: a tensor, an array, or a list with None for no answer."""
        raise NotImplementedError(f"{type(self).__name__} does not define predict")

    def diagnose(self, held_out: Callable[[], Iterator[GroundingBatch]]) -> dict[str, float | Sequence[float]]:
        """Numbers and curves to store with a trained run, from batches of the held-out training pictures."""
        return {}
