"""mACH's options. This module is read during discovery, so it imports no torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field

from mmbench import Needs, TrainingOptions

PAPER_TAU = -1.0


def _one_or_three(levels: int) -> int:
    if levels not in (1, 3):
        raise ValueError("it should be 1 or 3")
    return levels


class MachOptions(TrainingOptions):
    lr: float | None = Field(2e-3, gt=0, description="rate of the method's weights")
    encoder_lr: float | None = Field(
        None, gt=0, description="rate of the towers: 1e-5, 1e-4 for LoRA, 3e-4 from scratch"
    )
    weight_decay: float = Field(0.025, ge=0, description="AdamW's decay, on matrices only")
    head: Literal["mach", "contrastive"] = Field("mach", description="mach, or contrastive on a sentence vector")
    jepa: bool = Field(True, description="train with the JEPA stream")
    alpha: float = Field(0.1, gt=0, description="the JEPA loss's weight")
    momentum: float = Field(0.996, ge=0, le=1, description="of the teacher's moving average")
    noise: float = Field(0.02, ge=0, description="the deviation of the noise on the mask token")
    levels: Annotated[int, AfterValidator(_one_or_three)] | None = Field(
        None, description="of the pyramid: 1 or 3; by default the backbone's own"
    )
    channels: int | None = Field(
        None, ge=32, multiple_of=32, description="C, the text channels in use: by default all, but at most 768"
    )
    pyramid_width: int | None = Field(None, ge=8, multiple_of=2, description="of the finest level: 192, or C if less")
    tower_width: int | None = Field(None, ge=1, description="of the embedding tower, which bounds the rank: 192, or C")
    heads: int = Field(8, ge=1, description="of the mACH attention; they must divide C / 4")
    tau: float | None = Field(None, ge=-10, le=10, description="the mACH head's first log-gain: -1, or 5 from scratch")
    bins: int = Field(16, ge=2, le=256, description="of each side's distance, in strides")
    coordinates: bool | None = Field(None, description="add each cell's place; by default unless there are three maps")
    swap_text: bool = Field(False, description="in the test, ask each picture the expressions of another")
    gradient_draws: int = Field(
        0, ge=0, le=1_000_000, description="noise draws for the JEPA gradient's spectrum: 0 for none, 2000 for a report"
    )

    def needs(self) -> Needs:
        return Needs(training=True, maps=True)

    def resolved(self, tuning: Any, pretrained: bool) -> Self:
        """From scratch, the paper's values leave the head ignoring the text; docs/mach.md shows it."""
        rate, tau = (1e-4 if tuning == "lora" else 1e-5, PAPER_TAU) if pretrained else (3e-4, 5.0)
        chosen = {
            "lr": self.lr or 2e-3,
            "encoder_lr": self.encoder_lr or rate,
            "tau": tau if self.tau is None else self.tau,
        }
        return self.model_copy(update={"tuning": tuning, **chosen})
