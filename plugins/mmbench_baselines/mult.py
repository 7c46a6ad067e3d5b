"""MulT (Tsai et al., ACL 2019; github.com/yaohungt/Multimodal-Transformer), at MultiBench's sizes.

As in the original, and unlike MultiBench, no modality is paired with itself. Unlike both, padding is masked.
"""

import torch
from torch import Tensor, nn

from mmbench import FusionContext, FusionMethod, Streams
from mmbench.ops import CrossAttention, CrossmodalStack, ResidualHead, future_mask, last_step
from mmbench_baselines.fusion_options import MultOptions


class Mult(FusionMethod):
    def __init__(self, options: MultOptions, context: FusionContext) -> None:
        super().__init__(options, context)
        count, joined = len(self.widths), (len(self.widths) - 1) * options.width
        # A kernel-1 convolution is a linear map of each step.
        self.projections = nn.ModuleList(nn.Linear(width, options.width, bias=False) for width in self.widths.values())
        self.crossing = nn.ModuleList(self._stack(options.width, options.layers) for _ in range(count * (count - 1)))
        self.memories = nn.ModuleList(self._stack(joined, max(options.layers, 3)) for _ in range(count))
        self.head = ResidualHead(count * joined, context.outputs, options.dropout)

    def fuse(self, streams: Streams) -> Tensor:
        pairs = zip(self.projections, streams.values(), strict=True)
        projected = [stream.with_values(project(stream.values)) for project, stream in pairs]
        crossing, summaries = iter(self.crossing), []
        for target, memory in zip(projected, self.memories, strict=True):
            crossed = [
                next(crossing)(target.values, [source.values], **self._masks(target.mask, source.mask))
                for source in projected
                if source is not target
            ]
            states = memory(torch.cat(crossed, dim=2), [None], **self._masks(target.mask, target.mask))
            summaries.append(
                states * target.mask[..., None] if self.context.per_step else last_step(states, target.mask)
            )
        return self.head(torch.cat(summaries, dim=-1))

    def _stack(self, width: int, layers: int) -> CrossmodalStack:
        heads, dropout = self.options.heads, self.options.dropout
        return CrossmodalStack(
            lambda: CrossAttention(width, heads, dropout), width, layers, dropout, self.options.input_dropout
        )

    def _masks(self, target: Tensor, source: Tensor) -> dict[str, Tensor | None]:
        return {"key_padding_mask": ~source, "attn_mask": future_mask(target, source) if self.options.causal else None}
