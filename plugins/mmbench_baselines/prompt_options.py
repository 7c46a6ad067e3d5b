"""The few-shot baselines' options and their papers' recipes. This module is read during discovery."""

from typing import Any

from pydantic import Field, field_validator

from mmbench import Needs, PromptOptions, Template


class KgCoopOptions(PromptOptions):
    anchor: float = Field(8, ge=0, description="the weight of staying near the template's features")
    template: Template | None = Field(None, description="another template to stay near than the dataset's")


class DeepOptions(PromptOptions):
    depth: int = Field(9, ge=1, description="blocks of each tower that get prompts, as far as it has them")

    def needs(self) -> Needs:
        return Needs(training=True, pixels=True)


class MapleOptions(DeepOptions):
    lr: float = Field(0.0035, gt=0, description="the rate after the first epoch")
    tokens: int | None = Field(2, ge=1, le=512, description="prompts in each block")


class PromptSrcOptions(DeepOptions):
    lr: float = Field(0.0025, gt=0, description="the rate after the first epoch")
    visual_tokens: int = Field(4, ge=1, le=512, description="prompts in each block of the image tower")
    text_weight: float = Field(25, ge=0, description="of staying near the templates' text features")
    image_weight: float = Field(10, ge=0, description="of staying near the unprompted image features")
    templates: tuple[Template, ...] | None = Field(
        None, min_length=1, description="with | between; by default 60 of CLIP's"
    )
    centre: float = Field(0.75, gt=0, description="the epoch that counts most in the final prompts, as a share of all")
    spread: float = Field(0.05, gt=0, description="the deviation of those weights, as a share of all epochs")

    @field_validator("templates", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.split("|") if isinstance(value, str) else value


def _budget(epochs: int, batch_size: int) -> dict[str, Any]:
    return {"task.epochs": epochs, "task.batch_size": batch_size, "task.views": "fresh"}


def _transfers(options: Any) -> bool:
    return bool(options.targets) or options.protocol in ("cross-dataset", "domains")


def coop_recipe(task: str, options: Any) -> dict[str, Any]:
    return _budget(50 if task == "imagenet" or _transfers(options) else 200, 32)


def cocoop_recipe(task: str, options: Any) -> dict[str, Any]:
    return _budget(10, 1)


def kgcoop_recipe(task: str, options: Any) -> dict[str, Any]:
    return _budget(100, 128) | ({"method.template": "a photo of a {}, a type of texture."} if task == "dtd" else {})


def maple_recipe(task: str, options: Any) -> dict[str, Any]:
    return _budget(2, 4) | {"method.depth": 3, "method.lr": 0.0026} if _transfers(options) else _budget(5, 4)


def promptsrc_recipe(task: str, options: Any) -> dict[str, Any]:
    # For transfer, the weights centre on epoch 6 of 20, with a deviation of 10.
    return _budget(20, 4) | (
        {"method.depth": 3, "method.centre": 0.3, "method.spread": 0.5} if _transfers(options) else {}
    )
