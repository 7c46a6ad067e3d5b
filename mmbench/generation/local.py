"""A transformers model on this machine. Its files are hashed first, and it is loaded only if there is work."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from mmbench.backbones.resolve import model_files_digest, model_folder, model_name, model_reference
from mmbench.generation.model import Answer, GenerationOptions, LanguageModel, Question

if TYPE_CHECKING:
    from mmbench.generation.decoding import Decoder

_CHAT_FILES = ("chat_template.*", "generation_config.json")


class LocalModel(LanguageModel):
    def __init__(self, reference: str, options: GenerationOptions) -> None:
        self._reference, self._options = model_reference(reference, "model"), options
        self.name = model_name(self._reference)

    @cached_property
    def identity(self) -> object:
        files = model_files_digest(self._folder, self._reference, _CHAT_FILES)
        return [files, self._options.max_tokens, self._options.tiles, self._options.precision]

    @property
    def batch_size(self) -> int:
        return self._options.batch_size or (16 if self._decoder.runtime.on_cpu else 64)

    def answer(self, pictures: Sequence[Image.Image | None], questions: Sequence[Question]) -> list[Answer]:
        return self._decoder.answer(pictures, questions)

    def close(self) -> None:
        self.__dict__.pop("_decoder", None)

    @cached_property
    def _folder(self) -> Path:
        return model_folder(self._reference, also=_CHAT_FILES)

    @cached_property
    def _decoder(self) -> Decoder:
        from mmbench.generation.decoding import Decoder

        return Decoder(self._folder, self._options)
