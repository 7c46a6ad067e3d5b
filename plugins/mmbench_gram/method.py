"""GRAM (Cicchetti et al., ICLR 2025, arXiv 2412.11959; the authors' code is github.com/ispamm/GRAM).

A text a and an item's modalities x1 .. xm score -sqrt(det(Z'Z)), with Z = [a, x1, .., xm] of unit vectors.

Departures from the paper, each explained in docs/gram.md:
- Vectors are centred, and the heads start as the identity at the backbone's width, not at random with width 512.
- The temperature stays within [0.01, 1], and gradients flow through the negatives.
- A missing modality is left out of that item's volume, and the item stays in the gallery.
- The matching head is a small transformer of its own, not the text encoder, and adds to the first-stage logit.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmbench import Features, Items, RetrievalBatch, RetrievalContext, RetrievalData, RetrievalMethod, UsageError
from mmbench.ops import contrastive_loss, gram_height, gram_volume, mean_cosine
from mmbench_gram.captions import GENERIC_CAPTIONS
from mmbench_gram.matching import MatchingHead
from mmbench_gram.options import GramOptions, Score


class Head(nn.Module):
    """Centres a modality's unit vectors and maps them, without bias, to unit vectors of the shared space."""

    mean: Tensor

    def __init__(self, width: int, shared_width: int, aligned: bool) -> None:
        super().__init__()
        self.aligned = aligned
        self.register_buffer("mean", torch.zeros(width))
        self.linear = nn.Linear(width, shared_width, bias=False)
        if aligned:
            # The identity plus a zero matrix: untrained, the model is the zero-shot one, and decay leads back to it.
            nn.init.zeros_(self.linear.weight)

    def forward(self, features: Features) -> Features:
        centred = normalize(features.pooled - self.mean, dim=1)
        mapped = self.linear(centred).float() + (centred if self.aligned else 0)
        return features.with_pooled(normalize(mapped, dim=1) * features.present[:, None])

    def centre_on(self, vectors: Tensor) -> None:
        # One distinct vector minus its own mean would be rounding noise.
        if not torch.allclose(vectors, vectors[:1]):
            self.mean.copy_(vectors.mean(dim=0))


class Gram(RetrievalMethod):
    options: GramOptions

    def __init__(self, options: GramOptions, context: RetrievalContext) -> None:
        super().__init__(options, context)
        width = context.text_width
        if len(context.widths) >= width:
            raise UsageError(f"Text and {len(context.widths)} modalities span no volume in {width} dimensions.")
        self.text_head = Head(width, width, aligned=True)
        # A list, since a user's modality may have a name that no submodule can.
        self.item_heads = nn.ModuleList(Head(w, width, name in context.aligned) for name, w in context.widths.items())
        self.temperature = nn.Parameter(torch.tensor(options.temperature))
        # Built last, so that the heads start alike with and without it.
        self.matcher = MatchingHead(options, context) if options.matching else None

    def prepare(self, data: RetrievalData) -> None:
        if not self.options.centre:
            return
        texts = data.texts
        self.text_head.centre_on(self.context.encode_texts(GENERIC_CAPTIONS) if texts is None else texts.pooled)
        for head, features in zip(self.item_heads, data.items.values(), strict=True):
            assert isinstance(head, Head)
            head.centre_on(features.pooled[features.present])

    def embed_texts(self, texts: Features) -> Features:
        texts = self.text_head(texts)
        return self.matcher.project_texts(texts) if self.matcher else texts

    def embed_items(self, items: Items) -> Items:
        items = {name: head(each) for head, (name, each) in zip(self.item_heads, items.items(), strict=True)}
        if self.options.sign_flip:
            name, first = next(iter(items.items()))
            items[name] = first.with_pooled(-first.pooled)
        return self.matcher.project_items(items) if self.matcher else items

    def score(self, texts: Features, items: Items) -> Tensor:
        return _scores(self.options.test_score or self.options.score, texts.pooled, *self.unpack(items))

    def rerank(self, texts: Features, items: Items, pairs: Tensor, first_stage: Tensor) -> Tensor:
        """The log-odds of a match. They order pairs as the probability does, but never saturate into ties."""
        assert self.matcher is not None
        # 1 - V is 0 for an unrelated pair, as a cosine is.
        similarity = first_stage + ((self.options.test_score or self.options.score) != "cosine")
        skip = (similarity / self.temperature).detach() if self.options.matching_skip else 0
        return self.matcher(texts, items, pairs) + skip

    def loss(self, batch: RetrievalBatch) -> Tensor:
        anchor, (vectors, mask) = batch.texts.pooled, self.unpack(batch.items)
        if self.options.score == "cosine":
            # One InfoNCE loss for each modality, over the rows that have it.
            terms = [
                self._contrast(anchor, [vector], present[:, None], batch.groups, present)
                for vector, present in zip(vectors, mask.T, strict=True)
            ]
            loss = torch.stack(terms).sum() / mask.any(dim=0).sum().clamp_min(1)
        else:
            loss = self._contrast(anchor, vectors, mask, batch.groups)
        self.log(contrastive=loss, temperature=self.temperature)
        if self.matcher:
            with torch.no_grad():
                scores = self.score(batch.texts, batch.items)
                pairs, is_match, weight = self.matcher.draw_pairs(scores / self.temperature, batch.groups)
            log_odds = self.rerank(batch.texts, batch.items, pairs, scores[pairs[:, 0], pairs[:, 1]])
            # This equals the cross-entropy of the head's two logits, whose difference the log-odds are.
            errors = nn.functional.binary_cross_entropy_with_logits(log_odds, is_match, weight, reduction="sum")
            self.log(matching=errors / weight.sum())
            loss = loss + self.options.matching_weight * errors / weight.sum()
        return loss

    def tower_rate(self, tower: str) -> float:
        return self.options.image_lr if tower == "image" and self.options.image_lr else super().tower_rate(tower)

    def after_step(self) -> None:
        self.temperature.clamp_(0.01, 1)

    def _contrast(
        self, anchor: Tensor, vectors: list[Tensor], mask: Tensor, groups: Tensor, present: Tensor | None = None
    ) -> Tensor:
        def logits(anchor: Tensor, vectors: list[Tensor]) -> Tensor:
            return _scores(self.options.score, anchor, vectors, mask) / self.temperature

        if not self.options.detach:
            return contrastive_loss(logits(anchor, vectors), self.options.smoothing, groups, present=present)
        by_row, by_column = logits(anchor, [vector.detach() for vector in vectors]), logits(anchor.detach(), vectors)
        return contrastive_loss(by_row, self.options.smoothing, groups, by_column, present)


def _scores(score: Score, anchor: Tensor, vectors: list[Tensor], mask: Tensor) -> Tensor:
    if score == "cosine":
        return mean_cosine(anchor, *vectors, mask=mask)
    return -(gram_volume if score == "volume" else gram_height)(anchor, *vectors, mask=mask)
