"""The `task.*` options of the fusion family."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mmbench.options import Options

Target = Literal["sentiment", "regression", "classification"]
Noise = Literal["per-step", "multibench", "off"]


def plain_name(name: str) -> str:
    """A name as users may write it, in lower case with underscores between its words."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def _names(value: Any) -> Any:
    if value is None:
        return None
    names = tuple(
        filter(None, (plain_name(str(n)) for n in (re.split("[,+]", value) if isinstance(value, str) else value)))
    )
    if not names:
        raise ValueError("name at least one modality")
    return names


Names = Annotated[tuple[str, ...] | None, BeforeValidator(_names)]


class FusionTaskOptions(Options):
    modalities: Names = Field(None, description="such as text,audio; by default all that the data has")
    standardise: bool = Field(False, description="scale each feature by the mean and deviation of its training steps")
    noise: Noise = Field("per-step", description="the robustness test: per-step, multibench (whole samples), or off")
    epochs: int = Field(100, ge=1, le=100_000, description="the most that a method may train")
    patience: int | None = Field(8, ge=1, description="stop after this many epochs without a better validation score")
    batch_size: int = Field(32, ge=1, description="over all processes together")
    select: Literal["best", "last"] = Field("best", description="keep the best epoch on validation data, or the last")

    def for_reader(self) -> dict[str, Any]:
        """The options that decide how the files are read."""
        return {}


class SequenceOptions(FusionTaskOptions):
    max_steps: int | None = Field(None, ge=1, description="keep only each sequence's first steps; MultiBench keeps 50")


class ArrayOptions(SequenceOptions):
    target: Literal["auto"] | Target = Field(
        "auto", description="classification, regression or sentiment; auto goes by the labels' type"
    )
    labels: str | None = Field(None, description="the array of labels, if several could be")
    aligned: bool | None = Field(None, description="whether step t is one moment in all; by default, if lengths agree")
    padding: Literal["zeros", "off"] = Field(
        "zeros", description="without lengths or a mask: zeros (zero steps at either end are padding) or off"
    )
    pictures: Names = Field(None, description="modalities whose last two axes are a grey picture, not steps and width")

    def for_reader(self) -> dict[str, Any]:
        return self.model_dump(include={"target", "labels", "aligned", "padding", "pictures"})


class TouchOptions(FusionTaskOptions):
    target: Literal["contact", "pose"] = Field("contact", description="contact (accuracy) or pose (MSE)")

    def for_reader(self) -> dict[str, Any]:
        return {"target": self.target}


class DemoOptions(SequenceOptions):
    train_items: int = Field(2000, ge=4, le=100_000, description="generated training samples")
    val_items: int = Field(300, ge=2, le=100_000, description="generated validation samples")
    test_items: int = Field(500, ge=1, le=100_000, description="generated test samples")
