"""The matching head of GRAM's DAM loss: a text attends to an item's tokens and says whether they belong together."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from mmbench import Features, Items, RetrievalContext
from mmbench.ops import full_precision, pool_tokens, to_device
from mmbench_gram.options import GramOptions

_HEAD_WIDTH = 64


class Projection(nn.Module):
    """Linear and LayerNorm, plus a learned vector for each place, which tells both the time and the modality."""

    def __init__(self, token_width: int, width: int, count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(token_width, width), nn.LayerNorm(width))
        self.places = nn.Parameter(torch.randn(count, width) * 0.02)

    def forward(self, features: Features) -> Features:
        assert features.tokens is not None and features.token_mask is not None
        tokens, mask = pool_tokens(features.tokens, features.token_mask, len(self.places))
        return replace(features, tokens=self.layers(tokens) + self.places, token_mask=mask)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, queries: Tensor, memory: Tensor, mask: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Query row p reads `memory[rows[p]]`. Keys are made before that lookup, once for each distinct row."""
        key, value = (_heads(half) for half in self.key_value(memory)[rows].chunk(2, dim=2))
        mixed = scaled_dot_product_attention(_heads(self.query(queries)), key, value, mask[rows][:, None, None])
        return self.output(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.text_norm, self.item_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.to_text, self.to_item = Attention(width), Attention(width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def read_text(self, states: Tensor, mask: Tensor, first_only: bool) -> Tensor:
        normed, keep = self.text_norm(states), slice(1 if first_only else None)
        return states[:, keep] + self.to_text(normed[:, keep], normed, mask)

    def read_item(self, states: Tensor, tokens: Tensor, mask: Tensor, rows: Tensor) -> Tensor:
        states = states + self.to_item(self.item_norm(states), tokens, mask, rows)
        return states + self.mlp(states)


class MatchingHead(nn.Module):
    def __init__(self, options: GramOptions, context: RetrievalContext) -> None:
        super().__init__()
        width, each = options.matching_width, max(1, options.matching_tokens // len(context.widths))
        self.text_projection = Projection(context.text_token_width, width, options.matching_text_tokens)
        self.item_projections = nn.ModuleList(Projection(w, width, each) for w in context.token_widths.values())
        self.first_token = nn.Parameter(torch.randn(1, 1, width) * 0.02)
        self.blocks = nn.ModuleList(Block(width) for _ in range(options.matching_layers))
        decision = nn.Linear(width, 2)
        self.classifier = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width), decision)
        if options.matching_skip:
            nn.init.zeros_(decision.weight)
            nn.init.zeros_(decision.bias)
        # Its own generator, so that all processes draw the same negatives.
        self._generator = torch.Generator().manual_seed(context.seed)

    def project_texts(self, texts: Features) -> Features:
        return self.text_projection(texts)

    def project_items(self, items: Items) -> Items:
        return {name: project(each) for project, (name, each) in zip(self.item_projections, items.items(), strict=True)}

    def forward(self, texts: Features, items: Items, pairs: Tensor) -> Tensor:
        """The log-odds that each (text row, item row) pair is true, (P,)."""
        text_rows, item_rows = pairs.unbind(dim=1)
        tokens, item_mask = _joined(list(items.values()))  # (N, tokens, w)
        # An item with no modality at all must still leave something to attend to.
        item_mask = item_mask | ~item_mask.any(dim=1, keepdim=True)
        words, mask = _joined([texts])
        states = torch.cat([self.first_token.expand(len(words), -1, -1), words], dim=1)  # (Q, 1 + words, w)
        mask = nn.functional.pad(mask, (1, 0), value=True)
        for depth, block in enumerate(self.blocks):
            assert isinstance(block, Block)
            # Only the first token is read at the end, so the last block updates no other.
            states = block.read_text(states, mask, first_only=depth == len(self.blocks) - 1)
            if depth == 0:  # up to here nothing depended on the item
                states, mask = states[text_rows], mask[text_rows]  # (P, ...)
            states = block.read_item(states, tokens, item_mask, item_rows)
        with full_precision(states[:, 0]) as (first,):
            no, yes = self.classifier(first).unbind(dim=1)
        return yes - no

    def draw_pairs(self, logits: Tensor, groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The B true pairs, a hard wrong item for each text and a hard wrong text for each item.

        Returns the (3B, 2) pairs, their labels, and weights that are 0 where a batch has no wrong pair to offer.
        """
        wrong = groups[:, None] != groups
        chances = (torch.stack([logits, logits.T]).softmax(dim=2) + 1e-4) * wrong
        # The first of independent exponential clocks to ring is a draw in proportion to their rates.
        clocks = torch.empty(chances.shape).exponential_(generator=self._generator).clamp_min(1e-20)
        wrong_item, wrong_text = (chances / to_device(clocks, logits.device)).argmax(dim=2)
        own = torch.arange(len(logits), device=logits.device)
        pairs = torch.stack([torch.cat([own, own, wrong_text]), torch.cat([own, wrong_item, own])], dim=1)
        ones, possible = logits.new_ones(len(logits)), wrong.any(dim=1)
        return pairs, torch.cat([ones, 0 * ones, 0 * ones]), torch.cat([ones, possible, possible])


def _heads(states: Tensor) -> Tensor:
    return states.unflatten(2, (-1, _HEAD_WIDTH)).transpose(1, 2)


def _joined(modalities: list[Features]) -> tuple[Tensor, Tensor]:
    tokens = [each.tokens for each in modalities if each.tokens is not None]
    masks = [each.token_mask for each in modalities if each.token_mask is not None]
    return torch.cat(tokens, dim=1), torch.cat(masks, dim=1)
