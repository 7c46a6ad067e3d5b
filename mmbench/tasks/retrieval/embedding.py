"""A retrieval method together with its towers: from inputs to embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmbench.backbones.columns import Column
from mmbench.backbones.encoding import TRUNK
from mmbench.backbones.features import Features
from mmbench.backbones.passes import through
from mmbench.backbones.tops import ClassTokenTop, Top
from mmbench.media.sources import Source
from mmbench.options import MethodOptions, Needs
from mmbench.runtime import Runtime
from mmbench.tasks.retrieval.inputs import Inputs
from mmbench.tasks.retrieval.method import Items, RetrievalBatch, RetrievalContext, RetrievalMethod

Columns = dict[str, Column]


def item_tokens(needs: Needs) -> int:
    return TRUNK if needs.trunk else needs.tokens


class Embedder(nn.Module):
    """What is trained and kept. Called with a batch, it returns the loss."""

    def __init__(
        self,
        method: type[RetrievalMethod],
        options: MethodOptions,
        inputs: Inputs,
        modalities: Sequence[str],
        caption_kinds: Sequence[str],
        seed: int,
    ) -> None:
        super().__init__()
        self.inputs, self.modalities, self.needs = inputs, modalities, options.needs()
        self.runtime: Runtime = inputs.runtime
        self.method = method(options, self._context(caption_kinds, seed))
        self.towers = inputs.towers

    def forward(self, batch: Callable[[], RetrievalBatch]) -> Tensor:
        """`batch` runs the towers, which has to happen in here for DDP to see it."""
        return self.method.loss(batch())

    def embed_items(self, items: Items) -> Items:
        if self.needs.trunk:
            items = {name: Features(self.read_pictures(each.tokens)[0], each.present) for name, each in items.items()}
        return self.method.embed_items(items)

    def read_pictures(self, trunk: Tensor | None, with_states: bool = False) -> Sequence[Tensor]:
        """The method's vectors for the trunk's states, and on request the patch states."""
        assert trunk is not None

        def run(states: Tensor) -> Sequence[Tensor]:
            return self.method.read_pictures(states)[: 1 + with_states]

        if not isinstance(self._top, ClassTokenTop):
            return run(trunk if torch.is_autocast_enabled(trunk.device.type) else trunk.float())
        with self.runtime.autocast():  # this is most of a tower's work, and is done as the tower would do it
            return through(self.inputs.tower(self.modalities[0]), run, trunk)

    def texts(self, split: str, embedded: bool = True) -> Features:
        """A whole split's, as the method embeds them or else as the tower pools them."""
        column = self.inputs.column(split, None, self.needs.text_tokens * embedded)
        embed = self.method.embed_texts if embedded else replace
        count = len(self.inputs.splits[split].texts)
        return _through(self.inputs, self.needs, {"": column}, count, lambda x: {"": embed(x[""])})[""]

    def items(self, split: str, embedded: bool = True) -> Items:
        count, embed = len(self.inputs.splits[split].items), self.embed_items if embedded else dict
        return _through(self.inputs, self.needs, self.columns(split, embedded), count, embed)

    def columns(self, split: str, embedded: bool = True) -> Columns:
        return {name: self.inputs.column(split, name, item_tokens(self.needs) * embedded) for name in self.modalities}

    @cached_property
    def _top(self) -> Top:
        return self.inputs.tower(self.modalities[0]).top()

    def _context(self, caption_kinds: Sequence[str], seed: int) -> RetrievalContext:
        """It must not refer to this model, or dropping the model would not free it."""
        inputs, needs = self.inputs, self.needs
        width, token_width = inputs.widths(None, needs.text_tokens)
        widths = {name: inputs.widths(name, item_tokens(needs)) for name in self.modalities}
        pretrained = inputs.backbone.main.pretrained

        def encode_texts(texts: Sequence[str]) -> Tensor:
            column = inputs.own_texts([Source("text", text) for text in texts])
            return _through(inputs, needs, {"": column}, len(texts), dict)[""].pooled

        def logits() -> tuple[float, float | None] | None:
            return (inputs.tower(None).logit_scale, inputs.tower(None).logit_bias) if pretrained else None

        return RetrievalContext(
            text_width=width,
            widths={name: pair[0] for name, pair in widths.items()},
            aligned=frozenset(filter(inputs.aligned, widths)),
            text_token_width=token_width,
            token_widths={name: pair[1] for name, pair in widths.items()},
            seed=seed,
            encode_texts=encode_texts,
            caption_kinds=tuple(caption_kinds) if needs.captions == "all" else tuple(caption_kinds[:1]),
            top=self._top if needs.trunk else None,
            pretrained=pretrained,
            pretrained_logits=logits,
        )


def _through(inputs: Inputs, needs: Needs, columns: Columns, count: int, embed: Callable[[Items], Items]) -> Items:
    """All rows of `columns`, through the towers and then through `embed` in float32."""
    runtime, live = inputs.runtime, bool(inputs.towers)
    size = inputs.batch_size if live or needs.trunk else 512
    batches = [rows.tolist() for rows in runtime.passes(np.arange(count), size)]
    # Cached features are not worth sending between processes; the towers' work is.
    shared = live and runtime.processes > 1
    own, load = runtime.share(batches) if shared else batches, partial(load_columns, columns)
    results = []
    for loaded in runtime.read_ahead(load, own) if live else map(load, own):
        with runtime.autocast(), torch.no_grad():
            features = encode_columns(columns, loaded)
        results.append({name: each.to("cpu") if shared else each for name, each in embed(features).items()})
    if shared:
        results = runtime.unshare(results)
    joined = {name: Features.join([each[name] for each in results]).to(runtime.device) for name in results[0]}
    if runtime.rebatch:
        back = torch.from_numpy(np.concatenate(batches).argsort()).to(runtime.device)
        return {name: each[back] for name, each in joined.items()}
    return joined


def load_columns(columns: Columns, rows: Sequence[int], view: int = 0) -> dict[str, Any]:
    return {name: column.load(rows, view) for name, column in columns.items()}


def encode_columns(columns: Columns, loaded: dict[str, Any]) -> Items:
    return {name: column.encode(loaded[name]) for name, column in columns.items()}
