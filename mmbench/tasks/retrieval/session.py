"""What the retrieval runs of one command share: frozen features, and decoded inputs for trainable towers."""

from collections.abc import Sequence
from typing import Any

from mmbench.backbones.resolve import Backbone
from mmbench.backbones.trainable import PartReader, trainable_towers
from mmbench.engine.interfaces import Conditions, Session
from mmbench.media.sources import TOWER_OF
from mmbench.options import MethodOptions, Needs
from mmbench.runtime import Runtime
from mmbench.tasks.retrieval.inputs import FrozenInputs, Inputs, TrainableInputs
from mmbench.tasks.retrieval.task import RetrievalTask
from mmbench.tasks.retrieval.trial import RetrievalTrial

_TRAINABLE = ("lora", "full")


class RetrievalSession(Session):
    def __init__(
        self, task: RetrievalTask, runtime: Runtime, backbone: Backbone, wanted: Sequence[tuple[Conditions, Needs]]
    ) -> None:
        self.task, self.runtime, self.backbone = task, runtime, backbone
        self.reader = PartReader(task.options.sampling, runtime, task.options.views or 1)
        self.frozen = FrozenInputs(task, backbone, runtime)
        self.frozen.encode(
            (split, modality, needs.tokens if modality else needs.text_tokens)
            for conditions, needs in wanted
            if conditions.tuning not in _TRAINABLE
            for split in task.splits_read(conditions)
            for modality in (*conditions.modalities, None)
        )

    def trial(self, method: Any, options: MethodOptions, conditions: Conditions, seed: int) -> RetrievalTrial:
        inputs: Inputs = self.frozen
        if conditions.tuning in _TRAINABLE:
            self.frozen.encoder.unload()
            names = [TOWER_OF[inputs.kind(modality)] for modality in (None, *conditions.modalities)]
            rank = options.model_dump()["lora_rank"] if conditions.tuning == "lora" else None
            towers = trainable_towers(self.backbone, names, rank).to(self.runtime.device).eval()
            inputs = TrainableInputs(self.task, self.backbone, towers, self.reader)
        return RetrievalTrial(self.task, self.runtime, inputs, method, options, conditions, seed)
