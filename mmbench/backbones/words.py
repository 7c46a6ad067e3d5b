"""A text as a sequence of states, one for each word or each token, from a frozen or a trainable text tower."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import torch
from torch import Tensor

from mmbench.backbones.cache import FeatureCache
from mmbench.backbones.frozen import load_frozen
from mmbench.backbones.passes import through
from mmbench.backbones.resolve import Checkpoint
from mmbench.backbones.towers import TextTower
from mmbench.console import progress
from mmbench.errors import MMBenchError
from mmbench.ops import to_device
from mmbench.runtime import Runtime
from mmbench.storage.hashing import digest

Words = Sequence[str]

_SHARD_TEXTS = 1024  # a crash costs at most this many


class WordEncoder:
    width: int

    def states(self, texts: Sequence[Words]) -> list[Tensor]:
        """(steps, width) for each text. An empty text has no steps."""
        raise NotImplementedError

    def truncated(self, texts: Sequence[Words]) -> int:
        """How many of these are cut short."""
        raise NotImplementedError


class TrainableWords(WordEncoder):
    """With `by_word`, a step is the mean of one word's tokens. Otherwise every token is a step, special ones too."""

    def __init__(self, tower: TextTower, runtime: Runtime, by_word: bool, most_tokens: int | None) -> None:
        self.tower, self.runtime, self.by_word, self.most_tokens = tower, runtime, by_word, most_tokens
        self.width = tower.token_width

    def states(self, texts: Sequence[Words]) -> list[Tensor]:
        tower, device = self.tower, self.runtime.device
        found = [torch.zeros(0, self.width, device=device)] * len(texts)
        prepared = {row: tower.prepare_words(words, self.most_tokens) for row, words in enumerate(texts) if words}
        # Texts of like length share a pass, which saves padding.
        order = sorted(prepared, key=lambda row: prepared[row][0].length)
        for rows in batched(order, max(1, tower.batch_size(device) // 4), strict=False):
            parts = [prepared[row][0] for row in rows]
            lengths = to_device([part.length for part in parts], device)
            with self.runtime.autocast():
                (tokens,) = through(
                    tower, lambda *inputs: tower(*inputs)[1:2], to_device(tower.collate(parts), device), lengths
                )
            for row, part, own in zip(rows, parts, tokens.float(), strict=True):
                own = own[: part.length]
                found[row] = _word_means(own, prepared[row][1], len(texts[row])) if self.by_word else own
        return found

    def truncated(self, texts: Sequence[Words]) -> int:
        return sum(self.tower.prepare_words(words, self.most_tokens)[0].truncated for words in texts if words)


class FrozenWords(WordEncoder):
    """Each distinct text is encoded once, for all methods, seeds and later commands."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, by_word: bool, most_tokens: int | None) -> None:
        self.checkpoint, self.runtime, self.by_word, self.most_tokens = checkpoint, runtime, by_word, most_tokens
        settings = {"revision": checkpoint.revision, "input": "text", "precision": runtime.precision}
        steps = {"output": "words" if by_word else "tokens", "preprocessing": {"most_tokens": most_tokens}}
        self._cache = FeatureCache(checkpoint.name, settings | steps)

    def prepare(self, label: str, texts: Sequence[Words]) -> None:
        """Put `texts` in the cache. The model is loaded only if some are not there yet."""
        work = {digest(words): words for words in sorted(texts, key=len)}
        for keys in self.runtime.turns_to_fill(lambda: self._cache.missing(list(work))):
            self._encode(label, {key: work[key] for key in keys})
        self.width = self.states(texts[:1])[0].shape[1]

    def states(self, texts: Sequence[Words]) -> list[Tensor]:
        return [row["steps"] for row in self._cache.get_sequences([digest(words) for words in texts])]

    def truncated(self, texts: Sequence[Words]) -> int:
        return sum(bool(row["truncated"]) for row in self._cache.get_sequences([digest(words) for words in texts]))

    def _encode(self, label: str, work: dict[str, Words]) -> None:
        tower: Any = load_frozen(self.checkpoint, self.runtime.dtype)["text"].to(self.runtime.device).eval()
        encoder = TrainableWords(tower, self.runtime, self.by_word, self.most_tokens)
        with progress(f"Encoding {label} ({len(work):,})", len(work)) as advance, torch.no_grad():
            for keys in batched(work, _SHARD_TEXTS, strict=False):
                states = [each.to("cpu", self.runtime.dtype) for each in encoder.states([work[key] for key in keys])]
                if not all(each.isfinite().all() for each in states):
                    raise MMBenchError("The backbone gave non-finite text features. Try --set backbone.precision=fp32.")
                truncated = torch.tensor([encoder.truncated([work[key]]) > 0 for key in keys])
                self._cache.put_sequences(keys, states, {"truncated": truncated})
                advance(len(keys))


def _word_means(tokens: Tensor, owners: Sequence[int | None], words: int) -> Tensor:
    """A word that has no token, being blank or cut off, gets zeros, so that the others keep their steps."""
    owner = to_device([words if each is None else each for each in owners], tokens.device)
    totals = tokens.new_zeros(words + 1, tokens.shape[1]).index_add(0, owner, tokens)
    counts = tokens.new_zeros(words + 1, 1).index_add(0, owner, torch.ones_like(tokens[:, :1]))
    return (totals / counts.clamp_min(1))[:words]
