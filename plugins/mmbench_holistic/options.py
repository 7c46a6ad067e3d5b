"""Holistic CLIP's options. This module is read during discovery, so it imports no torch."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mmbench import Needs, TrainingOptions

Objective = Literal["m2m", "o2o", "o2m", "o2m-fused", "o2m-each", "permuted"]


def _names(value: Any) -> Any:
    listed = value.split(",") if isinstance(value, str) else value
    return [str(name).strip() for name in listed] if isinstance(listed, list | tuple) else [str(listed)]


class HolisticOptions(TrainingOptions):
    warmup_steps: int | None = Field(None, ge=0, description="steps with a rising rate, in place of warmup's share")
    epsilon: float = Field(1e-8, gt=0, description="AdamW's")
    objective: Objective = Field("m2m", description="m2m, or one of the controls that the arms name")
    encoder: Literal["class-tokens", "mlp"] = Field("class-tokens", description="class-tokens or mlp (parallel MLPs)")
    branches: int | None = Field(None, ge=1, le=64, description="by default one for each kind of caption")
    forked_blocks: int = Field(3, ge=1, le=64, description="how many of the last blocks have parallel MLPs")
    noise: float = Field(0.01, ge=0, le=10, description="added to copies of pretrained weights, relative to their size")
    loss: Literal["softmax", "sigmoid"] = Field("softmax", description="CLIP's softmax loss, or SigLIP's sigmoid")
    diversity: float = Field(1, ge=0, description="the weight of the diversity term; 0 turns it off")
    margin: float = Field(0.7, ge=-1, le=1, description="the mean cosine between branches above which that term acts")
    mask_duplicates: bool = Field(True, description="pictures that share a caption are not each other's negatives")
    fusion: Literal["mean", "mean-norm", "max"] = Field("mean", description="in the test: mean, mean-norm or max")
    use: Annotated[tuple[str, ...], BeforeValidator(_names), Field(min_length=1)] | None = Field(
        None, description="in the test: only these branches, by kind or number, such as details,nouns"
    )

    def needs(self) -> Needs:
        captions: Literal["first", "all"] = "first" if self.objective == "o2o" else "all"
        return Needs(training=self.tuning != "zero-shot", captions=captions, trunk=True)
