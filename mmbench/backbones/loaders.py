"""From a model's folder to its towers."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from mmbench.backbones.loading import load_tokenizer, loading, whole_model
from mmbench.backbones.picture_towers import ClipVision, SiglipVision
from mmbench.backbones.resolve import weight_files
from mmbench.backbones.sound_towers import ClapAudio, WhisperAudio
from mmbench.backbones.text_towers import BertText, BidirectionalText, ClipText, SiglipText
from mmbench.backbones.towers import Tower


def load_siglip(folder: Path, dtype: torch.dtype, pretrained: bool = True) -> dict[str, Tower]:
    with loading(folder):
        model = _dual_encoder(transformers.SiglipModel, folder, dtype, pretrained)
        text, vision = model.config.text_config, model.config.vision_config
        processor = transformers.SiglipImageProcessorPil.from_pretrained(folder)
        words = SiglipText(
            model.text_model, nn.Identity(), text.projection_size, load_tokenizer(folder), text.max_position_embeddings
        )
        if pretrained:
            words.logit_scale, words.logit_bias = (
                _stored(folder, "logit_scale").exp().item(),
                _stored(folder, "logit_bias").item(),
            )
        pictures = SiglipVision(
            model.vision_model, nn.Identity(), vision.hidden_size, processor, (model, words.tokenizer)
        )
        return {"text": words, "image": pictures}


def load_clip(folder: Path, dtype: torch.dtype, pretrained: bool = True) -> dict[str, Tower]:
    with loading(folder):
        model = _dual_encoder(transformers.CLIPModel, folder, dtype, pretrained)
        width, positions = model.config.projection_dim, model.config.text_config.max_position_embeddings
        processor = transformers.CLIPImageProcessorPil.from_pretrained(folder)
        words = ClipText(model.text_model, model.text_projection, width, load_tokenizer(folder), positions)
        if pretrained:
            words.logit_scale = _stored(folder, "logit_scale").exp().item()
        pictures = ClipVision(model.vision_model, model.visual_projection, width, processor, (model, words.tokenizer))
        return {"text": words, "image": pictures}


def load_clap(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    with loading(folder):
        model = whole_model(transformers.ClapModel, folder, dtype)
        width, text = model.config.projection_dim, model.config.text_config
        positions = text.max_position_embeddings - text.pad_token_id - 1  # RoBERTa counts on from the pad id
        extractor = transformers.ClapFeatureExtractor.from_pretrained(folder)
        words = BidirectionalText(model.text_model, model.text_projection, width, load_tokenizer(folder), positions)
        words.logit_scale = _stored(folder, "logit_scale_a").exp().item()
        return {"text": words, "audio": ClapAudio(model.audio_model, model.audio_projection, width, extractor)}


def load_bert(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    with loading(folder):
        model = whole_model(transformers.BertModel, folder, dtype, add_pooling_layer=False)
        width, positions = model.config.hidden_size, model.config.max_position_embeddings
        return {"text": BertText(model, nn.Identity(), width, load_tokenizer(folder), positions)}


def load_whisper(folder: Path, dtype: torch.dtype) -> dict[str, Tower]:
    with loading(folder):
        encoder = whole_model(transformers.WhisperModel, folder, dtype).encoder
        return {"audio": WhisperAudio(encoder, transformers.WhisperFeatureExtractor.from_pretrained(folder))}


def _dual_encoder(model_class: Any, folder: Path, dtype: torch.dtype, pretrained: bool) -> Any:
    if pretrained:
        return whole_model(model_class, folder, dtype)
    return model_class(model_class.config_class.from_pretrained(folder)).to(dtype)


def _stored(folder: Path, name: str) -> torch.Tensor:
    """From the mapped files. The scale is stored as a logarithm, which half precision would round by over 1% of it."""
    states = map(transformers.modeling_utils.load_state_dict, map(str, weight_files(folder)))
    return next(state[name] for state in states if name in state).float()
