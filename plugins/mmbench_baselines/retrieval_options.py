"""The options of the retrieval baselines. This module is read during discovery, so it imports no torch."""

from typing import Literal

from pydantic import Field

from mmbench import TrainingOptions


class ClipOptions(TrainingOptions):
    loss: Literal["softmax", "sigmoid"] = Field("softmax", description="CLIP's softmax loss, or SigLIP's sigmoid")
