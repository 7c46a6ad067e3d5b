"""The towers of SigLIP, CLIP, CLAP, BERT and Whisper's encoder, around their transformers models."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from mmbench.backbones.loading import quietly
from mmbench.backbones.tops import AttentionTop, Block, ClassTokenTop
from mmbench.backbones.towers import AudioTower, ImageTower, Part, TextTower
from mmbench.ops import attention_bias, masked_mean, prefix_mask

_PROJECTIONS = ("q_proj", "v_proj", "query", "value")
# Fast tokenisers keep their truncation setting as shared state.
_TOKENISING = threading.Lock()


class Text(TextTower):
    lora_targets = _PROJECTIONS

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
        with _finishing_only(self.blocks[-1], slice(-1, None)):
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


class Vision(ImageTower):
    lora_targets = _PROJECTIONS

    def __init__(self, model: Any, projection: nn.Module, width: int, processor: Any, whole: Sequence[Any]) -> None:
        """`whole` has the model with both its towers, and its tokeniser."""
        self._to_save = (*whole, processor)
        side = model.config.image_size
        short_side = processor.size.get("shortest_edge")
        resample = Image.Resampling(int(processor.resample))
        super().__init__((side, side), processor.image_mean, processor.image_std, short_side, resample)
        self.model, self.projection = model, projection
        self.width, self.token_width = width, model.config.hidden_size

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return self.model.encoder.layers

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        output = self.model(pixel_values=self.normalise(values).to(self.model.dtype))
        return self.projection(output.pooler_output), output.last_hidden_state, None

    def save(self, folder: Path) -> None:
        with quietly():
            for part in self._to_save:
                part.save_pretrained(folder)


class ClipVision(Vision):
    @property
    def entry(self) -> nn.Module:
        return self.model.pre_layrnorm

    def vectors(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        with _finishing_only(self.blocks[-1], slice(1)):
            return super().vectors(values, lengths)

    def with_patches(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        """As in MaskCLIP, each patch goes through the last block's value and output maps alone."""
        last, seen = self.model.encoder.layers[-1].self_attn, []
        with last.v_proj.register_forward_hook(lambda _, __, output: seen.append(output)):
            pooled = self(values, lengths)[0]
        return pooled, self.projection(self.model.post_layernorm(last.out_proj(seen[0][:, 1:]))), None

    def with_cells(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        pooled, tokens, _ = self(values, lengths)
        return pooled, self.model.post_layernorm(tokens[:, 1:]), None

    def trunk_states(self, values: Tensor) -> Tensor:
        return self.model.embeddings(self.normalise(values).to(self.model.dtype))[:, 1:]

    def top(self) -> ClassTokenTop:
        def opened(layer: Any) -> Block:
            def attend(states: Tensor, mask: Tensor | None) -> Tensor:
                bias = None if mask is None else mask[None, None]
                return states + layer.self_attn(hidden_states=layer.layer_norm1(states), attention_mask=bias)[0]

            return Block(
                attend, nn.Sequential(layer.layer_norm2, layer.mlp.fc1, layer.mlp.activation_fn), layer.mlp.fc2
            )

        model, embeddings = self.model, self.model.embeddings
        return ClassTokenTop(
            embeddings.class_embedding,
            lambda: embeddings.position_embedding.weight[0],
            model.pre_layrnorm,
            [opened(layer) for layer in self.blocks],
            nn.Sequential(model.post_layernorm, self.projection),
        )


class SiglipVision(Vision):
    def __init__(self, model: Any, projection: nn.Module, width: int, processor: Any, whole: Sequence[Any]) -> None:
        super().__init__(model, projection, width, processor, whole)
        # The head's attention puts positions first. Unless that is contiguous, torch copies a frozen weight for every
        # position, which takes as long as the rest of the tower.
        model.head.register_forward_pre_hook(lambda _, tokens: tokens[0].transpose(0, 1).contiguous().transpose(0, 1))

    def with_patches(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        """Each patch goes through the pooling head as a sequence of one, where attention passes its value on."""
        (pooled, tokens, _), head = self(values, lengths), self.model.head
        weight, bias = head.attention.in_proj_weight.chunk(3)[2], head.attention.in_proj_bias.chunk(3)[2]
        attended = head.attention.out_proj(nn.functional.linear(tokens, weight, bias))
        return pooled, attended + head.mlp(head.layernorm(attended)), None

    def trunk_states(self, values: Tensor) -> Tensor:
        model = self.model
        states = model.encoder(inputs_embeds=model.embeddings(self.normalise(values).to(model.dtype)))
        return model.post_layernorm(states.last_hidden_state)

    def with_trunk(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        return self(values, lengths)

    with_cells = with_trunk

    def top(self) -> AttentionTop:
        head = self.model.head
        expand = nn.Sequential(head.layernorm, head.mlp.fc1, head.mlp.activation_fn)
        return AttentionTop(head.probe, head.attention, expand, head.mlp.fc2)


class WhisperAudio(AudioTower):
    """The mean of the encoder's states over the real sound, leaving out the padding to 30 s."""

    lora_targets = _PROJECTIONS

    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__()
        self.model, self.extractor = model, extractor
        self.width = self.token_width = model.config.d_model
        self.sample_rate, self.window = extractor.sampling_rate, extractor.n_samples

    def prepare(self, sound: np.ndarray) -> Part:
        mel = self.extractor(sound, sampling_rate=self.sample_rate, return_tensors="pt")["input_features"][0]
        return Part(mel, math.ceil(len(sound) / self.window * self.model.config.max_source_positions))

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tokens = self.model(values.to(self.model.dtype)).last_hidden_state
        mask = prefix_mask(lengths, tokens.shape[1])
        return masked_mean(tokens, mask), tokens, mask


class ClapAudio(AudioTower):
    lora_targets = _PROJECTIONS

    def __init__(self, model: Any, projection: nn.Module, width: int, extractor: Any) -> None:
        super().__init__()
        self.model, self.projection, self.extractor = model, projection, extractor
        self.width, self.token_width = width, model.config.hidden_size
        self.sample_rate, self.window = extractor.sampling_rate, extractor.nb_max_samples

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps its pretrained statistics, or a clip's vector would depend on the rest of its batch."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def prepare(self, sound: np.ndarray) -> Part:
        # A window never needs cutting, so the extractor's random crop is never taken.
        layout = "fusion" if self.model.config.enable_fusion else "rand_trunc"
        mel = self.extractor(sound, truncation=layout, sampling_rate=self.sample_rate, return_tensors="pt")
        return Part(mel["input_features"][0].float())

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        is_longer = torch.zeros(len(values), 1, dtype=torch.bool, device=values.device)
        output = self.model(input_features=values.to(self.model.dtype), is_longer=is_longer)
        # The last state is (P, width, frequency, time).
        return self.projection(output.pooler_output), output.last_hidden_state.mean(dim=2).mT, None


@contextmanager
def _finishing_only(block: Any, place: slice) -> Iterator[None]:
    """After its attention the block works on one position, which spares three quarters of it. The others are void."""

    def narrowed(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0][:, place]

    with (
        block.self_attn.out_proj.register_forward_pre_hook(narrowed),
        block.layer_norm2.register_forward_pre_hook(narrowed),
    ):
        yield
