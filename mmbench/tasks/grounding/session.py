"""Builds the grounding trials of one command, on frozen models that they share."""

from typing import Any

from torch import nn

from mmbench.backbones.resolve import Backbone
from mmbench.backbones.trainable import tuned_towers
from mmbench.engine.interfaces import Conditions, Session
from mmbench.engine.origin import Origin
from mmbench.options import TRAINABLE, MethodOptions
from mmbench.runtime import Runtime
from mmbench.tasks.grounding.encoders import Encoders, Frozen
from mmbench.tasks.grounding.task import GroundingTask
from mmbench.tasks.grounding.trial import GroundingTrial


class GroundingSession(Session):
    def __init__(self, task: GroundingTask, runtime: Runtime, backbone: Backbone) -> None:
        self.task, self.frozen = task, Frozen(backbone, runtime)

    def trial(self, method: Any, options: MethodOptions, conditions: Conditions, seed: int) -> GroundingTrial:
        frozen, towers = self.frozen, nn.ModuleDict()
        if conditions.weights_tuning in TRAINABLE:
            towers = tuned_towers(
                frozen.backbone, ["text", "image"], conditions.weights_tuning, options, frozen.runtime
            )
        size, detects = conditions.preprocessing.get("size"), "detector" in conditions.encoders
        return GroundingTrial(
            self.task, Encoders(frozen, options.needs(), towers, size, detects), method, options, conditions, seed
        )

    def restored(self, method: Any, options: MethodOptions, conditions: Conditions, origin: Origin) -> GroundingTrial:
        return self.trial(method, options, conditions, origin.seed)
