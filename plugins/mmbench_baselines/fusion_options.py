"""The fusion baselines' options. This module is read during discovery, so it imports no torch."""

from pydantic import Field

from mmbench import CrossmodalOptions, FusionOptions, Needs


class RecurrentOptions(FusionOptions):
    hidden: int | None = Field(None, ge=1, le=8192, description="width of every GRU; by default MultiBench's")
    head: int | None = Field(None, ge=1, le=8192, description="hidden width of the output MLP; by default MultiBench's")


class EarlyOptions(RecurrentOptions):
    common_steps: int = Field(50, ge=1, le=16_384, description="the most steps that unaligned streams are pooled to")


class TfnOptions(RecurrentOptions):
    factor: int | None = Field(None, ge=1, le=8192, description="width of each modality's vector in the product")


class LmfOptions(TfnOptions):
    rank: int = Field(32, ge=1, le=1024, description="rank of the factorised tensor")
    fused: int = Field(128, ge=1, le=8192, description="width of the fused vector")


class MultOptions(CrossmodalOptions):
    causal: bool = Field(True, description="forbid attention to later steps")

    def needs(self) -> Needs:
        return Needs(training=True, modalities=2)
