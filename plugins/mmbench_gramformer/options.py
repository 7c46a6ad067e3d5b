"""GRAMformer's options. This module is read during discovery, so it imports no torch."""

from typing import Literal

from pydantic import Field

from mmbench import CrossmodalOptions

Score = Literal["volume", "volume-only", "base"]


class GramformerOptions(CrossmodalOptions):
    heads: int = Field(5, ge=1, le=256, description="attention heads; each must be as wide as there are modalities")
    query: str | None = Field(None, description="the modality that asks: by default text, else the first")
    attention: Literal["volumetric", "concat"] = Field(
        "volumetric", description="volumetric, or concat for ordinary attention over the contexts joined in time"
    )
    score: Score = Field("volume", description="volume, volume-only (no dot products) or base (ignores the query)")
    beta: float = Field(1.5, ge=0, description="the weight of the volume")
    gate: bool = Field(True, description="let the query gate each context's output")
    context_steps: int = Field(50, ge=1, le=16_384, description="the most steps that unaligned contexts are pooled to")
    shuffle: str | None = Field(None, description="a context to shuffle in time at test; first takes the first one")
