"""Batched greedy decoding through a model's own `generate`, with each picture prepared and encoded once.

A batch of pictures is asked one question at a time, so answers of like length share a call. The picture side of those
calls is the same work each time, and is remembered. That needs no knowledge of how a model joins pictures and words.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from mmbench.backbones.loading import loading, whole_model
from mmbench.errors import UsageError
from mmbench.generation.model import Answer, GenerationOptions, Question
from mmbench.runtime import Runtime

_TILING_SWITCHES = ("do_image_splitting", "crop_to_patches")


class Decoder:
    def __init__(self, folder: Path, options: GenerationOptions) -> None:
        self.runtime, self._max_tokens = Runtime(options.precision), options.max_tokens
        with loading(folder):
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self._sees = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
            model_class = transformers.AutoModelForImageTextToText if self._sees else transformers.AutoModelForCausalLM
            self.model = whole_model(model_class, folder, self.runtime.dtype, trust_remote_code=False)
            self.processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            if not self.processor.chat_template:
                raise ValueError("it has no chat template, so it cannot be given instructions")
        self.model.to(self.runtime.device).eval()
        self._tokenizer = getattr(self.processor, "tokenizer", self.processor)
        self._tokenizer.padding_side = "left"
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        ends = self.model.generation_config.eos_token_id
        self._ends = set(ends) if isinstance(ends, list) else {self._tokenizer.eos_token_id if ends is None else ends}
        self.picture_settings: dict[str, Any] = {}
        if self._sees:
            pictures, base = self.processor.image_processor, self.model.base_model
            self.picture_settings = {} if options.tiles else _without_tiles(pictures)
            pictures.preprocess = _remembering_last(pictures.preprocess)
            if hasattr(base, "get_image_features"):
                base.get_image_features = _remembering_last(base.get_image_features)

    def answer(self, pictures: Sequence[Image.Image | None], questions: Sequence[Question]) -> list[Answer]:
        shown = pictures[0] is not None
        if shown and not self._sees:
            raise UsageError(f"This {self.model.config.model_type} model cannot see. Choose a vision-language model.")
        texts = [self._chat(question, shown) for question in questions]
        images = {"images": [[picture] for picture in pictures], **self.picture_settings} if shown else {}
        # A template that writes the start marker must not get a second one.
        marked = bool(self._tokenizer.bos_token) and texts[0].startswith(self._tokenizer.bos_token)
        inputs = self.processor(text=texts, padding=True, add_special_tokens=not marked, return_tensors="pt", **images)
        with torch.inference_mode():
            output = self.model.generate(
                **inputs.to(self.runtime.device),
                do_sample=False,
                num_beams=1,
                max_new_tokens=self._max_tokens,
                eos_token_id=sorted(self._ends),
                pad_token_id=self._tokenizer.pad_token_id,
            )
        return [self._read(ids) for ids in output[:, inputs["input_ids"].shape[1] :].tolist()]

    def _chat(self, question: Question, shown: bool) -> str:
        text, opening = question
        # A label inside a question stays text, even if it spells one of the model's markers.
        for marker in self._tokenizer.all_special_tokens:
            text, opening = (words.replace(marker, f"{marker[:1]} {marker[1:]}") for words in (text, opening))
        content = [{"type": "image"}] * shown + [{"type": "text", "text": text}] if self._sees else text
        turns = [{"role": "user", "content": content}]
        chat = str(self.processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))
        return chat + " " * bool(opening and not chat[-1].isspace()) + opening

    def _read(self, ids: list[int]) -> Answer:
        end = next((place for place, token in enumerate(ids) if token in self._ends), None)
        return Answer(self._tokenizer.decode(ids[:end], skip_special_tokens=True), truncated=end is None)


def _without_tiles(pictures: Any) -> dict[str, Any]:
    """SmolVLM enlarges any picture to 2,048 pixels and encodes up to 17 tiles of it. A caption needs one."""
    settings: dict[str, Any] = {name: False for name in _TILING_SWITCHES if hasattr(pictures, name)}
    return settings | ({"size": dict(pictures.max_image_size)} if hasattr(pictures, "max_image_size") else {})


def _remembering_last(function: Callable[..., Any]) -> Callable[..., Any]:
    last: list[Any] = []

    def remembering(*arguments: Any, **keywords: Any) -> Any:
        if not last or not _same(last[0], (arguments, keywords)):
            last[:] = (arguments, keywords), function(*arguments, **keywords)
        return copy.copy(last[1])  # callers take entries out of it

    remembering.__wrapped__ = function  # type: ignore[attr-defined]  # transformers reads the signature
    return remembering


def _same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, torch.Tensor):
        return torch.equal(first, second)
    if isinstance(first, Mapping):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second, strict=True))
    return first is second or (first == second) is True
