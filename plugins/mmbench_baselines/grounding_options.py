"""The options of the grounding baselines. This module is read during discovery, so it imports no torch."""

from typing import Literal

from pydantic import Field

from mmbench import FitOptions, MethodOptions, Needs


class WholeImageOptions(MethodOptions):
    def needs(self) -> Needs:
        return Needs(backbone=False)


class MeanBoxOptions(FitOptions):
    def needs(self) -> Needs:
        return Needs(training=True, backbone=False)


class OwlVitOptions(MethodOptions):
    def needs(self) -> Needs:
        return Needs(backbone=False, detector="always")


class CropRankOptions(MethodOptions):
    proposals: int = Field(5, ge=1, le=100, description="the detector's boxes for each expression")
    overlap: float = Field(0.5, gt=0, le=0.99, description="the IoU from which a box repeats a better one")
    pick: Literal["cosine", "random"] = Field("cosine", description="cosine, or random for the floor")

    def needs(self) -> Needs:
        ranks = self.pick == "cosine"
        return Needs(backbone=ranks, crops=ranks, detector="candidates", random=not ranks)
