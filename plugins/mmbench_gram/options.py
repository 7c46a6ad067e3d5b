"""GRAM's options. This module is read during discovery, so it imports no torch."""

from typing import Literal

from pydantic import Field

from mmbench import Needs, TrainingOptions

Score = Literal["volume", "height", "cosine"]


class GramOptions(TrainingOptions):
    image_lr: float | None = Field(None, gt=0, description="rate of the picture tower, if it is not encoder_lr")
    score: Score = Field("volume", description="volume, height (volume over the item's base) or cosine")
    test_score: Score | None = Field(None, description="another score for the test alone, on the same weights")
    sign_flip: bool = Field(False, description="negate the first modality in the test")
    centre: bool = Field(True, description="subtract each modality's mean vector before the heads")
    temperature: float = Field(0.07, ge=0.01, le=1, description="its starting value; it is learned within [0.01, 1]")
    smoothing: float = Field(0.1, ge=0, lt=1, description="label smoothing")
    detach: bool = Field(False, description="as the authors' code: each half of the loss trains only its query side")
    matching: bool = Field(False, description="train a matching head and re-rank with it")
    matching_weight: float = Field(0.1, gt=0, description="the matching loss's share")
    matching_layers: int = Field(2, ge=1, le=24, description="layers of the matching head")
    matching_width: int = Field(256, ge=64, le=4096, multiple_of=64, description="its width")
    matching_tokens: int = Field(32, ge=1, le=1024, description="pooled tokens an item, shared among its modalities")
    matching_text_tokens: int = Field(16, ge=1, le=512, description="pooled tokens a text")
    matching_skip: bool = Field(True, description="add the first-stage logit, so the head starts as a no-op")
    rerank: int = Field(50, ge=1, le=1000, description="how many candidates the matching head re-orders")

    def needs(self) -> Needs:
        if not self.matching:
            return Needs()
        return Needs(
            training=True, tokens=self.matching_tokens, text_tokens=self.matching_text_tokens, rerank=self.rerank
        )
