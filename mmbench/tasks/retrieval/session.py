"""Builds the retrieval trials of one command, on inputs that they share."""

from collections.abc import Sequence
from typing import Any

from mmbench.backbones.resolve import Backbone
from mmbench.engine.interfaces import Conditions, Session
from mmbench.engine.origin import Origin
from mmbench.options import TRAINABLE, MethodOptions, Needs
from mmbench.runtime import Runtime
from mmbench.tasks.retrieval.embedding import Embedder, item_tokens
from mmbench.tasks.retrieval.inputs import InputsByTuning, Material
from mmbench.tasks.retrieval.task import RetrievalTask
from mmbench.tasks.retrieval.trial import RetrievalTrial


class RetrievalSession(Session):
    def __init__(
        self, task: RetrievalTask, runtime: Runtime, backbone: Backbone, wanted: Sequence[tuple[Conditions, Needs]]
    ) -> None:
        self.task, options = task, task.options
        material = Material(task.kinds, task.splits, options.sampling, options.views or 1, options.batch_size)
        self.inputs = InputsByTuning(material, backbone, runtime)
        self.inputs.frozen.encode(
            (split, modality, item_tokens(needs) if modality else needs.text_tokens)
            for conditions, needs in wanted
            if conditions.weights_tuning not in TRAINABLE
            for split in task.splits_read(conditions)
            if not (split == "train" and task.stream)
            for modality in (*conditions.modalities, None)
        )

    def trial(self, method: Any, options: MethodOptions, conditions: Conditions, seed: int) -> RetrievalTrial:
        return self._trial(method, options, conditions, seed, self.task.caption_kinds(options.needs()))

    def restored(self, method: Any, options: MethodOptions, conditions: Conditions, origin: Origin) -> RetrievalTrial:
        return self._trial(method, options, conditions, origin.seed, origin.shape["caption_kinds"])

    def _trial(
        self, method: Any, options: MethodOptions, conditions: Conditions, seed: int, kinds: Sequence[str]
    ) -> RetrievalTrial:
        inputs = self.inputs.get(conditions.weights_tuning, options, conditions.modalities)
        model = Embedder(method, options, inputs, conditions.modalities, kinds, seed)
        return RetrievalTrial(self.task, model, conditions, seed)
