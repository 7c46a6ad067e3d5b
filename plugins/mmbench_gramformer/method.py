"""GRAMformer (Cicchetti, Grassucci and Comminiello, arXiv 2606.06249).

The authors published the layer and the stack, but no projections, head or settings. Those here are MulT's, so that
the two can be compared; only the choice of text as the query comes from the paper.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmbench import FusionContext, FusionInputs, FusionMethod, Stream, Streams, UsageError
from mmbench.ops import CrossAttention, CrossmodalStack, ResidualHead, future_mask, masked_mean
from mmbench_gramformer.attention import VolumetricAttention
from mmbench_gramformer.diagnostics import describe_attention
from mmbench_gramformer.options import GramformerOptions


class Gramformer(FusionMethod):
    def __init__(self, options: GramformerOptions, context: FusionContext) -> None:
        super().__init__(options, context)
        names = list(self.widths)
        default = next((name for name in names if name.startswith("text")), names[0])
        self.query = _among(names, options.query or default, "query")
        self.contexts = [name for name in names if name != self.query]
        # With one modality there is no context, and so nothing to misalign.
        shuffle = next(iter(self.contexts), None) if options.shuffle == "first" else options.shuffle
        self.shuffled = shuffle and _among(self.contexts, shuffle, "shuffle")
        # A kernel-1 convolution is a linear map of each step.
        self.projections = nn.ModuleList(nn.Linear(width, options.width, bias=False) for width in self.widths.values())
        self.stack = CrossmodalStack(
            self._attention, options.width, options.layers, options.dropout, options.input_dropout
        )
        self.head = ResidualHead(options.width, context.outputs, options.dropout)

    def fuse(self, streams: Streams) -> Tensor:
        if self.shuffled:
            streams = streams | {self.shuffled: streams[self.shuffled].shuffled()}
        mask = self._query_mask(streams)
        pairs = zip(self.projections, streams.items(), strict=True)
        projected = {name: stream.with_values(project(stream.values)) for project, (name, stream) in pairs}
        query = projected.pop(self.query)
        contexts, masks = self._contexts(list(projected.values()), mask)
        states = self.stack(query.values, contexts, **masks)
        return self.head(states if self.context.per_step else masked_mean(states, mask))

    def diagnose(self, inputs: FusionInputs) -> dict[str, Tensor]:
        if self.options.attention == "concat":
            return {}
        streams = self.embed(inputs.streams)
        mask, found = self._query_mask(streams), []

        def look(layer: Any, arguments: tuple[Any, ...], masks: dict[str, Tensor]) -> None:
            maps = layer.maps(*arguments, **masks)
            found.append(describe_attention(maps, layer.beta, mask, masks["key_padding_mask"], masks.get("attn_mask")))

        layers = [module for module in self.modules() if isinstance(module, VolumetricAttention)]
        hooks = [layer.register_forward_pre_hook(look, with_kwargs=True) for layer in layers]
        try:
            self.fuse(streams)
        finally:
            for hook in hooks:
                hook.remove()
        return {name: torch.stack([each[name] for each in found]).nanmean(dim=0) for name in found[0]}

    def _attention(self) -> nn.Module:
        options = self.options
        if options.attention == "concat":
            return CrossAttention(options.width, options.heads, options.dropout)
        count = len(self.contexts) or 2
        if count >= options.width // options.heads:
            raise UsageError(
                f"A query and {count} keys have no volume in heads of width {options.width // options.heads}. "
                f"Use --set method.width={options.heads * (count + 1)} or more, or fewer method.heads."
            )
        settings = {key: getattr(options, key) for key in ("beta", "dropout", "gate", "score")}
        return VolumetricAttention(options.width, options.heads, count, **settings)

    def _query_mask(self, streams: Streams) -> Tensor:
        """A sample that lacks the query modality still asks, with position codes alone."""
        if self.context.aligned:
            return Stream.any_valid(streams.values())
        mask = streams[self.query].mask
        return mask | (torch.arange(mask.shape[1], device=mask.device) == 0)

    def _contexts(self, streams: list[Stream], query_mask: Tensor) -> tuple[Sequence[Tensor | None], dict[str, Tensor]]:
        """What the stack attends to, and the attention layer's masks."""
        contexts: Sequence[Tensor | None]
        masks = {}
        if not streams:
            contexts, valid = [None] * (1 if self.options.attention == "concat" else 2), [query_mask]
        elif self.options.attention == "concat":
            contexts, valid = [stream.values for stream in streams], [stream.mask for stream in streams]
        else:
            if len(streams) > 1 and not self.context.aligned:
                streams = Stream.aligned(streams, self.options.context_steps)
            contexts, valid = [stream.values for stream in streams], [Stream.any_valid(streams)]
            masks["present"] = torch.stack([stream.present for stream in streams], dim=1)
        masks["key_padding_mask"] = ~torch.cat(valid, dim=1)
        if self.options.causal:
            masks["attn_mask"] = torch.cat([future_mask(query_mask, mask) for mask in valid], dim=2)
        return contexts, masks


def _among(names: Sequence[str], name: str, option: str) -> str:
    if name.casefold() not in names:
        raise UsageError(f"method.{option}={name} must be one of: {', '.join(names) or 'none, with one modality'}.")
    return name.casefold()
