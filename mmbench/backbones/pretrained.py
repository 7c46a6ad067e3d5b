"""SigLIP, CLIP, CLAP, BERT and Whisper's encoder, through transformers."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn

from mmbench.backbones.resolve import weight_files
from mmbench.backbones.towers import AudioTower, ImageTower, Part, TextTower, Tower
from mmbench.errors import UsageError, some_of
from mmbench.ops import masked_mean, prefix_mask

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


class ClipText(Text):
    markers = (1, 1)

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

    def attention_mask(self, mask: Tensor) -> None:
        return None


class BertText(Text):
    """Its pooled vector is the mean of the tokens, since BERT's own pooler was trained for another purpose."""

    def prepare_words(self, words: Sequence[str], most_tokens: int | None) -> tuple[Part, Sequence[int | None]]:
        most = min(self.max_length, most_tokens or self.max_length)
        part, encoding = self._tokenised(list(words), most, is_split_into_words=True)
        return part, encoding.word_ids()

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mask = prefix_mask(lengths, values.shape[1])
        tokens = self.model(input_ids=values, attention_mask=mask).last_hidden_state
        return masked_mean(tokens, mask), tokens, mask


class Vision(ImageTower):
    lora_targets = _PROJECTIONS

    def __init__(self, model: Any, projection: nn.Module, width: int, processor: Any) -> None:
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


class ClipVision(Vision):
    @property
    def entry(self) -> nn.Module:
        return self.model.pre_layrnorm

    def with_patches(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        """As in MaskCLIP, each patch goes through the last block's value and output maps alone."""
        last, seen = self.model.encoder.layers[-1].self_attn, []
        with last.v_proj.register_forward_hook(lambda _, __, output: seen.append(output)):
            pooled = self(values, lengths)[0]
        return pooled, self.projection(self.model.post_layernorm(last.out_proj(seen[0][:, 1:]))), None


class SiglipVision(Vision):
    def __init__(self, model: Any, projection: nn.Module, width: int, processor: Any) -> None:
        super().__init__(model, projection, width, processor)
        # The head's attention puts positions first. Unless that is contiguous, torch copies a frozen weight for every
        # position, which takes as long as the rest of the tower.
        model.head.register_forward_pre_hook(lambda _, tokens: tokens[0].transpose(0, 1).contiguous().transpose(0, 1))

    def with_patches(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        """Each patch goes through the pooling head as a sequence of one, where attention passes its value on."""
        (pooled, tokens, _), head = self(values, lengths), self.model.head
        weight, bias = head.attention.in_proj_weight.chunk(3)[2], head.attention.in_proj_bias.chunk(3)[2]
        attended = head.attention.out_proj(nn.functional.linear(tokens, weight, bias))
        return pooled, attended + head.mlp(head.layernorm(attended)), None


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


def load_siglip(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    with _loading(folder):
        model = _model(transformers.SiglipModel, folder, dtype)
        text, vision = model.config.text_config, model.config.vision_config
        processor = transformers.SiglipImageProcessorPil.from_pretrained(folder)
        words = SiglipText(
            model.text_model, nn.Identity(), text.projection_size, _tokenizer(folder), text.max_position_embeddings
        )
        words.logit_scale = _logit_scale(folder)
        return {"text": words, "image": SiglipVision(model.vision_model, nn.Identity(), vision.hidden_size, processor)}


def load_clip(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    with _loading(folder):
        model = _model(transformers.CLIPModel, folder, dtype)
        width, positions = model.config.projection_dim, model.config.text_config.max_position_embeddings
        processor = transformers.CLIPImageProcessorPil.from_pretrained(folder)
        words = ClipText(model.text_model, model.text_projection, width, _tokenizer(folder), positions)
        words.logit_scale = _logit_scale(folder)
        return {"text": words, "image": ClipVision(model.vision_model, model.visual_projection, width, processor)}


def load_clap(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    with _loading(folder):
        model = _model(transformers.ClapModel, folder, dtype)
        width, text = model.config.projection_dim, model.config.text_config
        positions = text.max_position_embeddings - text.pad_token_id - 1  # RoBERTa counts on from the pad id
        extractor = transformers.ClapFeatureExtractor.from_pretrained(folder)
        return {
            "text": Text(model.text_model, model.text_projection, width, _tokenizer(folder), positions),
            "audio": ClapAudio(model.audio_model, model.audio_projection, width, extractor),
        }


def load_bert(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    with _loading(folder):
        model = _model(transformers.BertModel, folder, dtype, add_pooling_layer=False)
        width, positions = model.config.hidden_size, model.config.max_position_embeddings
        return {"text": BertText(model, nn.Identity(), width, _tokenizer(folder), positions)}


def load_whisper(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    with _loading(folder):
        encoder = _model(transformers.WhisperModel, folder, dtype).encoder
        return {"audio": WhisperAudio(encoder, transformers.WhisperFeatureExtractor.from_pretrained(folder))}


def _model(model_class: Any, folder: Path, dtype: torch.dtype, **arguments: Any) -> Any:
    model, report = model_class.from_pretrained(folder, dtype=dtype, output_loading_info=True, **arguments)
    if report["missing_keys"]:
        raise ValueError(f"these weights are absent and would be random: {some_of(sorted(report['missing_keys']), 3)}")
    return model


def _logit_scale(folder: Path) -> float:
    """From the mapped files. It is stored as a logarithm, which half precision would round by over 1% of the scale."""
    states = map(transformers.modeling_utils.load_state_dict, map(str, weight_files(folder)))
    return next(state["logit_scale"] for state in states if "logit_scale" in state).float().exp().item()


def _tokenizer(folder: Path) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Without its files, transformers builds a tokeniser that maps every word to one token.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise ValueError("its tokeniser files are absent")
    return tokenizer


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    """Keep transformers quiet, and name the folder if it cannot be loaded."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        raise UsageError(
            f"Cannot load the model in {folder}: {str(error).strip()[:300]}\n"
            "The folder needs what `save_pretrained` writes for both the model and its processor."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
