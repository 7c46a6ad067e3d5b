"""The `task.*` options of the base-to-novel family, and the `method.*` options that its prompt learners share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mmbench.options import LoopOptions, Options, Place, Template, listed


def _listed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [f"{name}={place}" for name, place in value.items()]
    return listed(value)


class FewShotOptions(Options):
    protocol: Literal["auto", "base-to-novel", "few-shot", "cross-dataset", "domains"] = Field(
        "auto", description="base-to-novel, few-shot (all classes), cross-dataset or domains; auto goes by task.targets"
    )
    targets: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)] | None = Field(
        None, description="other data to test on: NAME or NAME=FOLDER, with commas between"
    )
    shots: int = Field(16, ge=1, le=1_000_000, description="training images a class")
    epochs: int = Field(50, ge=1, le=100_000, description="passes over the shots")
    batch_size: int = Field(32, ge=1, description="over all processes together")
    views: Annotated[int, Field(ge=1, le=1000)] | Literal["fresh"] = Field(
        4, description="cached training views, the first plain; or fresh, to crop and encode anew at every step"
    )
    select: Literal["best", "last"] = Field("last", description="keep the last epoch, or the best on validation shots")
    template: Template | None = Field(None, description="the text for a class, with {} for its name; by default CoOp's")


class DatasetOptions(FewShotOptions):
    hub: Place | None = Field(None, description="another hub copy: owner/name, owner/name@revision, or its folder")


class DomainOptions(FewShotOptions):
    source: str = Field("photo", description="the domain to train on")


class DemoOptions(FewShotOptions):
    test_items: int = Field(40, ge=1, le=1000, description="generated test pictures of each class")


class PromptOptions(LoopOptions):
    """CoOp's recipe: SGD with momentum, one epoch at 1e-5, and then a cosine by epoch."""

    tuning: Literal["prompts"] = Field("prompts", description="the towers stay frozen")
    lr: float = Field(0.002, gt=0, description="the rate after the first epoch")
    weight_decay: float = Field(5e-4, ge=0, description="SGD's decay")
    context: str = Field("a photo of a", description="the words before the class name, from which the context starts")
    tokens: int | None = Field(
        None, ge=1, le=512, description="context vectors: by default the context's tokens; any more start at random"
    )
