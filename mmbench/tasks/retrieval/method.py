"""The interface of a retrieval method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from mmbench.backbones.features import Features
from mmbench.backbones.tops import Top
from mmbench.engine.method import Method
from mmbench.errors import UsageError
from mmbench.ops import mean_cosine

Items = dict[str, Features]  # by modality, in the order of `RetrievalContext.widths`


@dataclass(frozen=True)
class RetrievalContext:
    """What a method needs in order to build its layers."""

    text_width: int
    widths: Mapping[str, int]  # of each modality's pooled vector
    aligned: frozenset[str]  # the modalities whose vectors already lie in the text's space
    text_token_width: int  # 0 unless the options' `needs` ask for tokens
    token_widths: Mapping[str, int]
    seed: int
    encode_texts: Callable[[Sequence[str]], Tensor]  # the text tower's unit vectors for texts of your own
    caption_kinds: Sequence[str] = ("0",)  # a name for each caption that an item brings to a training step
    top: Top | None = None  # the picture tower's upper layers, if the options' `needs` ask for its trunk
    pretrained: bool = True
    # The scale and bias that the backbone learned for its cosines, or None from scratch. Calling it loads the model.
    pretrained_logits: Callable[[], tuple[float, float | None] | None] = lambda: None


@dataclass(frozen=True)
class RetrievalBatch:
    """Embedded pairs from all processes: row i of `texts` describes row i of `items`.

    If the options' `needs` ask for captions by kind, `texts` and `groups` have a second axis for the kinds.
    """

    texts: Features
    items: Items
    groups: Tensor  # rows with equal numbers have the same text, and so are not each other's negatives
    ids: Tensor | None = None  # a number for each item that is the same in every batch, for random controls


class RetrievalData:
    """A whole split's pooled features, encoded when first read. A test gallery has no `texts` and no `pairs`."""

    def __init__(
        self, items: Callable[[], Items], texts: Callable[[], Features] | None = None, pairs: Tensor | None = None
    ) -> None:
        self._items, self._texts = items, texts
        self.pairs = pairs  # (P, 2): a row of `texts` and the row of `items` that it describes

    @cached_property
    def items(self) -> Items:
        return self._items()

    @cached_property
    def texts(self) -> Features | None:
        return self._texts() if self._texts else None


class RetrievalMethod(Method):
    """Embeds texts and items apart, then scores every pair. As it stands, it is the backbone's own cosine."""

    family = "retrieval"

    def __init__(self, options: Any, context: RetrievalContext) -> None:
        super().__init__(options)
        self.context = context

    def prepare(self, data: RetrievalData) -> None:
        """Called first, with the training split, or with the test gallery when nothing is trained."""

    def read_pictures(self, trunk: Tensor) -> tuple[Tensor, Tensor]:
        """With `Needs(trunk=True)`: the trunk's (B, L, w) states to vectors for `embed_items`, and to patch states."""
        raise NotImplementedError(f"{type(self).__name__} asks for the trunk but does not define read_pictures")

    def write_top(self, branch: str | None) -> None:
        """Put the weights of `read_pictures` into the tower's own top, so that the plain model can be exported."""
        raise UsageError(f"{type(self).__name__} does not fit a transformers model. Use --format torch.")

    def embed_texts(self, texts: Features) -> Features:
        return texts

    def embed_items(self, items: Items) -> Items:
        return items

    def score(self, texts: Features, items: Items) -> Tensor:
        """(Q, N) scores of some embedded texts against all embedded items. Higher is better."""
        vectors, mask = self.unpack(items)
        return mean_cosine(texts.pooled, *vectors, mask=mask)

    def rerank(self, texts: Features, items: Items, pairs: Tensor, first_stage: Tensor) -> Tensor:
        """New (P,) scores for (P, 2) pairs of a text row and an item row, if the options' `needs` ask for it."""
        raise NotImplementedError(f"{type(self).__name__} asks for re-ranking but does not define rerank")

    def parts(self, items: Items) -> dict[str, Items]:
        """Other embeddings of the same items by name, such as each branch alone. Their recall is tabled by kind."""
        return {}

    def diagnose(self, items: Items) -> dict[str, float]:
        """Numbers to store with the run, given the embedded test items."""
        return {}

    @staticmethod
    def unpack(items: Items) -> tuple[list[Tensor], Tensor]:
        """The vectors and the (N, modalities) mask, as the functions of `mmbench.ops` take them."""
        return [each.pooled for each in items.values()], torch.stack([each.present for each in items.values()], dim=1)
