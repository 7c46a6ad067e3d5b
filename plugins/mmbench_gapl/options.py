"""GAPL's options. This module is read during discovery, so it imports no torch."""

from typing import Literal

from pydantic import Field

from mmbench import Needs, PromptOptions


class GaplOptions(PromptOptions):
    gram: bool = Field(True, description="the Gram-anchored stream")
    contextual: bool = Field(True, description="the contextual stream")
    descriptor: Literal["diagonal", "projected", "mean"] = Field(
        "diagonal", description="diagonal of the Gram matrix, projected (a 32 x 32 one), or mean (first-order)"
    )
    shuffle: bool = Field(False, description="take the descriptor from another image")
    queries: int = Field(4, ge=1, le=256, description="learned queries of the contextual stream")
    anchor: float = Field(8, ge=0, description="the weight of staying near the template's features")

    def needs(self) -> Needs:
        return Needs(training=True, patches=self.gram or self.contextual)
