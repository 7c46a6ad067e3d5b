"""Typed options. An unknown key or a bad value stops the run before any work is done."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mmbench.errors import UsageError, unknown

Tuning = Literal["zero-shot", "heads", "prompts", "lora", "full"]
TRAINABLE = ("lora", "full")  # the modes in which the towers train


def _has_place(template: str) -> str:
    if "{}" not in template:
        raise ValueError("it needs {} where the class name goes")
    return template


def listed(value: Any) -> Any:
    """For an option that holds several names: the command line gives them with commas between."""
    if isinstance(value, str):
        return [each.strip() for each in value.split(",") if each.strip()]
    return [value] if isinstance(value, PurePath) else value


def setting(value: Any) -> Any:
    """Neither TOML nor the command line has a null, so it is written as a word."""
    return None if isinstance(value, str) and value.lower() in ("none", "null") else value


Template = Annotated[str, AfterValidator(_has_place)]
Place = Annotated[str, BeforeValidator(str)]  # a path or a hub id


class Options(BaseModel):
    """The base of every options class."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, scope: str, values: Mapping[str, Any]) -> Self:
        """Validate `values`, which may be text from the command line. `scope` prefixes keys in messages."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown("option", f"{scope}.{key}", (f"{scope}.{name}" for name in cls.model_fields))
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            # A table within a list, as in a TOML file, is named by its place.
            path = problem["loc"] if problem["type"] in ("missing", "extra_forbidden") else problem["loc"][:1]
            where = ".".join(map(str, [scope, *path])) + f"={problem['input']!r}" * (problem["type"] != "missing")
            where = where if path else f"{scope} options"
            raise UsageError(f"Bad {where}: {problem['msg'].removeprefix('Value error, ')}.") from None


@dataclass(frozen=True)
class Needs:
    """What a method asks of the task, known before any model is loaded."""

    training: bool = False  # True if the method is meaningless untrained
    tokens: int = 0  # token features for each modality of an item, pooled down to at most this many
    text_tokens: int = 0  # the same for each query text
    rerank: int = 0  # how many of the best candidates the method re-orders
    modalities: int = 0  # the fewest that it can work with
    patches: bool = False  # each picture's patch features, in the space that it shares with text
    pixels: bool = False  # True if it prompts the image tower, and so needs no frozen features of test pictures
    captions: Literal["any", "first", "all"] = "any"  # of an item in a training step: one at random, or by kind
    trunk: bool = False  # True if its `read_pictures` takes the place of the picture tower's top
    maps: bool = False  # the picture tower's feature maps, with the state of every token of a text
    crops: bool = False  # True if it compares the backbone's vectors of crops with those of texts
    # The open-vocabulary detector; with "candidates", only where the protocol offers no true boxes.
    detector: Literal["never", "candidates", "always"] = "never"
    backbone: bool = True  # False if it reads none of the backbone's features
    random: bool = False  # True if its answers depend on the seed although it trains nothing


class MethodOptions(Options):
    """Options of a method that learns nothing."""

    def needs(self) -> Needs:
        return Needs()

    def resolved(self, tuning: Tuning, pretrained: bool) -> Self:
        """These options with every `auto` replaced by the value that will be used."""
        return self


class FitOptions(MethodOptions):
    """Options of a method that learns in a `fit` of its own, on frozen features."""

    def needs(self) -> Needs:
        return Needs(training=True)


class LoopOptions(FitOptions):
    """Options of a method that the engine's loop trains."""

    clip_norm: float | None = Field(None, gt=0, description="largest gradient norm; off by default")


class TrainingOptions(LoopOptions):
    """Options of a method that the engine's loop trains with AdamW, on frozen towers or together with them."""

    tuning: Literal["auto", "zero-shot", "heads", "lora", "full"] = Field(
        "auto", description="zero-shot, heads, lora or full; auto is heads, or full for a backbone without weights"
    )
    lr: float | None = Field(None, gt=0, description="rate of the method's weights: 1e-4, or 2e-3 from scratch")
    encoder_lr: float | None = Field(None, gt=0, description="rate of the towers: lr, or 1e-5 for full fine-tuning")
    weight_decay: float = Field(0.01, ge=0, description="AdamW's decay, on matrices only")
    warmup: float = Field(0.1, ge=0, lt=1, description="share of steps with a rising rate; it then falls to zero")
    lora_rank: int = Field(8, ge=1, le=1024, description="rank of the adapters on query and value projections")

    def resolved(self, tuning: Tuning, pretrained: bool) -> Self:
        lr = self.lr or (1e-4 if pretrained else 2e-3)
        encoder_lr = self.encoder_lr or (1e-5 if pretrained and tuning == "full" else lr)
        return self.model_copy(update={"tuning": tuning, "lr": lr, "encoder_lr": encoder_lr})


class BackboneOptions(Options):
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="auto takes bf16 where the hardware has it; scores and ranks are always float32"
    )
    pretrained: bool = Field(True, description="false takes only the architecture of CLIP or SigLIP, to train it anew")
    text: str | None = Field(None, description="another model for text: name, hub id or folder")
    image: str | None = Field(None, description="another model for pictures and video: name, hub id or folder")
    detector: str | None = Field(None, description="another OWL-ViT for grounding baselines: hub id or folder")
    audio: str | None = Field(None, description="another model for sound; whisper if the backbone cannot hear")
