"""The `method.*` options that fusion methods share."""

from typing import Self

from pydantic import Field, model_validator

from mmbench.options import TrainingOptions, Tuning


class FusionOptions(TrainingOptions):
    """MultiBench's recipe: AdamW at a constant rate."""

    lr: float | None = Field(1e-3, gt=0, description="rate of the method's weights")
    encoder_lr: float | None = Field(None, gt=0, description="rate of the text encoder: 2e-5 in full, else lr")
    warmup: float = Field(0, ge=0, lt=1, description="share of the budget's steps with a rising rate")
    clip_norm: float | None = Field(8, gt=0, description="largest gradient norm")

    def resolved(self, tuning: Tuning, pretrained: bool) -> Self:
        lr = self.lr or 1e-3
        encoder_lr = self.encoder_lr or (2e-5 if pretrained and tuning == "full" else lr)
        return self.model_copy(update={"tuning": tuning, "lr": lr, "encoder_lr": encoder_lr})


class CrossmodalOptions(FusionOptions):
    """The settings of a method built on `ops.CrossmodalStack`, at MultiBench's values for MulT."""

    clip_norm: float | None = Field(1, gt=0, description="largest gradient norm")
    width: int = Field(40, ge=2, le=4096, description="the width that every modality is projected to")
    heads: int = Field(8, ge=1, le=256, description="attention heads")
    layers: int = Field(4, ge=1, le=64, description="blocks in a stack")
    dropout: float = Field(0.1, ge=0, lt=1, description="inside the blocks and the head")
    input_dropout: float = Field(0.2, ge=0, lt=1, description="on each stream as it enters a stack")
    causal: bool = Field(False, description="forbid attention to later steps")

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"method.heads ({self.heads}) must divide method.width ({self.width})")
        return self
