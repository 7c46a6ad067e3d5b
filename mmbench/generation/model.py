"""What every source of generated text offers, and the options that choose one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

from PIL import Image
from pydantic import Field

from mmbench.errors import UsageError
from mmbench.options import Options

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"  # small enough for a CPU


class Question(NamedTuple):
    text: str
    # Words that the answer begins with, and that are left out of it. They keep a small model to the point.
    opening: str = ""


class Answer(NamedTuple):
    text: str
    truncated: bool  # the model had not finished when it reached the limit on new tokens


class Refused(UsageError):
    """A model turned one question down, and may well answer the next."""


class GenerationOptions(Options):
    max_tokens: int = Field(77, ge=1, le=8192, description="new tokens an answer")
    batch_size: int | None = Field(None, ge=1, le=4096, description="local: images at once; 16 on a CPU, 64 on a GPU")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field("auto", description="local: as for backbones")
    tiles: bool = Field(False, description="local: let the model enlarge an image and cut it into tiles")
    concurrency: int = Field(16, ge=1, le=1024, description="served: requests at once")
    timeout: float = Field(120, gt=0, le=86_400, description="served: seconds to wait for an answer")
    retries: int = Field(5, ge=0, le=100, description="served: further tries after a time-out, a 429 or a 5xx")
    key_variable: str = Field("MMBENCH_API_KEY", description="served: the environment variable that holds the key")


class LanguageModel(ABC):
    name: str  # how output files credit it; never a local path or a server's address
    workers = 1  # how many threads may call `answer` at once

    @property
    @abstractmethod
    def identity(self) -> object:
        """Everything besides the picture and the question that decides an answer, as JSON values."""

    @property
    def batch_size(self) -> int:
        return 1

    @abstractmethod
    def answer(self, pictures: Sequence[Image.Image | None], questions: Sequence[Question]) -> list[Answer]:
        """The greedy answer to each question about its picture. Either all pictures are None, or none is."""

    def close(self) -> None:  # noqa: B027
        """Give back memory and connections, and stop any retries. A later `answer` starts afresh."""


def language_model(reference: str, server: str | None, options: GenerationOptions) -> LanguageModel:
    """A hub id or folder, or with `server` the name under which that serves a model. Nothing is loaded yet."""
    if server:
        from mmbench.generation.served import ServedModel

        return ServedModel(reference, server, options)
    from mmbench.generation.local import LocalModel

    return LocalModel(reference, options)
