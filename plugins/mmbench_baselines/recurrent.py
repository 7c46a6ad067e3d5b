"""Early and late fusion with GRUs, at the sizes of MultiBench's MOSI examples (Liang et al., NeurIPS 2021)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mmbench import FusionContext, FusionMethod, Stream, Streams
from mmbench.ops import last_step
from mmbench_baselines.fusion_options import EarlyOptions, RecurrentOptions

_AFFECT = ("vision", "audio", "text")


def sizes(widths: Mapping[str, int], asked: int | None, affect: tuple[int, int, int], other: int) -> list[int]:
    """A size for each modality. MultiBench has them for vision, audio and text; any other set gets `other`."""
    published = set(widths) <= set(_AFFECT)
    return [asked or (affect[_AFFECT.index(name)] if published else other) for name in widths]


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class Encoder(nn.Module):
    """A GRU's last valid state, or its state at every step. A missing modality gives zeros."""

    def __init__(self, width: int, hidden: int | None, per_step: bool) -> None:
        super().__init__()
        self.gru = nn.GRU(width, hidden, batch_first=True) if hidden else None
        self.width, self.per_step = hidden or width, per_step

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        # Padding lies at the back, where it cannot reach a valid state, so packing would only cost time.
        states = self.gru(values)[0] if self.gru else values
        return states * mask[..., None] if self.per_step else last_step(states, mask)


class Encoders(nn.ModuleList):
    """An `Encoder` for each modality. A single picture is already one vector from its CNN, and needs no GRU."""

    def __init__(self, method: FusionMethod, hidden: list[int]) -> None:
        context = method.context
        still = {name for name in context.pictures if context.steps[name] == 1}
        pairs = zip(method.widths.items(), hidden, strict=True)
        encoders = [Encoder(width, None if name in still else size, context.per_step) for (name, width), size in pairs]
        super().__init__(encoders)
        self.widths, self.all_still = [encoder.width for encoder in encoders], len(still) == len(encoders)

    def forward(self, streams: Streams) -> list[Tensor]:
        return [encode(stream.values, stream.mask) for encode, stream in zip(self, streams.values(), strict=True)]


class EarlyFusion(FusionMethod):
    def __init__(self, options: EarlyOptions, context: FusionContext) -> None:
        super().__init__(options, context)
        self.encoder = Encoder(sum(self.widths.values()), options.hidden or 512, context.per_step)
        self.head = mlp(self.encoder.width, options.head or 512, context.outputs)

    def fuse(self, streams: Streams) -> Tensor:
        joined = list(streams.values())
        if not self.context.aligned:
            joined = Stream.aligned(joined, self.options.common_steps)
        return self.head(self.encoder(torch.cat([each.values for each in joined], dim=2), Stream.any_valid(joined)))


class LateFusion(FusionMethod):
    def __init__(self, options: RecurrentOptions, context: FusionContext) -> None:
        super().__init__(options, context)
        self.encoders = Encoders(self, sizes(self.widths, options.hidden, (70, 200, 600), 200))
        width = sum(self.encoders.widths)
        self.head = mlp(width, options.head or (100 if self.encoders.all_still else width), context.outputs)

    def fuse(self, streams: Streams) -> Tensor:
        return self.head(torch.cat(self.encoders(streams), dim=-1))
