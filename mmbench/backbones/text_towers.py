"""The text towers of SigLIP, CLIP, CLAP and BERT, around their transformers models."""

import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmbench.backbones.blocks import LORA_TARGETS, finishing_only
from mmbench.backbones.towers import Part, TextTower
from mmbench.ops import attention_bias, masked_mean, prefix_mask

# Fast tokenisers keep their truncation setting as shared state.
_TOKENISING = threading.Lock()


class Text(TextTower):
    lora_targets = LORA_TARGETS

    def __init__(self, model: Any, projection: nn.Module, width: int, tokenizer: Any, max_length: int) -> None:
        super().__init__()
        self.model, self.projection, self.tokenizer, self.max_length = model, projection, tokenizer, max_length
        self.width, self.token_width, self.pad_id = width, model.config.hidden_size, tokenizer.pad_token_id

    def prepare(self, text: str) -> Part:
        return self._tokenised(text, self.max_length)[0]

    def _tokenised(self, text: str | list[str], most: int, **how: Any) -> tuple[Part, Any]:
        with _TOKENISING:
            encoding = self.tokenizer(text, verbose=False, **how)
            if truncated := len(encoding["input_ids"]) > most:
                encoding = self.tokenizer(text, truncation=True, max_length=most, **how)
        return Part(torch.tensor(encoding["input_ids"]), len(encoding["input_ids"]), truncated), encoding

    def attention_mask(self, mask: Tensor) -> Tensor | None:
        return mask

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mask = prefix_mask(lengths, values.shape[1])
        output = self.model(input_ids=values, attention_mask=self.attention_mask(mask))
        return self.projection(output.pooler_output), output.last_hidden_state, mask


class BidirectionalText(Text):
    def attention_mask(self, mask: Tensor) -> Tensor | None:
        """In its final form. transformers would first ask whether it masks anything, and wait for the answer."""
        return attention_bias(~mask, None, self.model.dtype)[0]


class ClipText(Text):
    markers = (1, 1)

    def attention_mask(self, mask: Tensor) -> None:
        """Its attention is causal, so no word sees the padding behind it."""
        return

    @property
    def word_embedding(self) -> nn.Embedding:
        return self.model.embeddings.token_embedding

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return self.model.encoder.layers


class SiglipText(ClipText):
    """SigLIP was trained on full-length padding with no mask, and pools at the last position."""

    markers = (0, 1)

    def collate(self, parts: Sequence[Part]) -> Tensor:
        ids = super().collate(parts)
        return nn.functional.pad(ids, (0, self.max_length - ids.shape[1]), value=self.pad_id)

    def vectors(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        with finishing_only(self.blocks[-1], slice(-1, None)):
            return super().vectors(values, lengths)


class BertText(BidirectionalText):
    """Its pooled vector is the mean of the tokens, since BERT's own pooler was trained for another purpose."""

    def prepare_words(self, words: Sequence[str], most_tokens: int | None) -> tuple[Part, Sequence[int | None]]:
        most = min(self.max_length, most_tokens or self.max_length)
        part, encoding = self._tokenised(list(words), most, is_split_into_words=True)
        return part, encoding.word_ids()

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mask = prefix_mask(lengths, values.shape[1])
        tokens = self.model(input_ids=values, attention_mask=self.attention_mask(mask)).last_hidden_state
        return masked_mean(tokens, mask), tokens, mask
