"""What the fusion runs of one command share: mapped features, their statistics, and frozen text states."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from torch import nn

from mmbench.backbones.resolve import Backbone
from mmbench.backbones.trainable import trainable_towers
from mmbench.backbones.words import FrozenWords, TrainableWords
from mmbench.engine.interfaces import Conditions, Session
from mmbench.engine.origin import Origin
from mmbench.options import TRAINABLE, MethodOptions
from mmbench.runtime import Runtime
from mmbench.tasks.fusion.columns import Column, StoredColumn, TextColumn
from mmbench.tasks.fusion.robustness import levels_met
from mmbench.tasks.fusion.task import FusionTask
from mmbench.tasks.fusion.trial import FusionTrial


class FusionSession(Session):
    def __init__(self, task: FusionTask, runtime: Runtime, backbone: Backbone, wanted: Sequence[Conditions]) -> None:
        self.task, self.runtime, self.backbone = task, runtime, backbone
        self._stored: dict[str, Column] = {}
        self._frozen: dict[str, Column] = {}
        # Everything is made ready now, so that no run's time includes work that the others share.
        for conditions in wanted:
            for name in conditions.modalities:
                if not self._is_encoded(name, conditions):
                    self._stored[name] = self._stored.get(name) or StoredColumn(task, name, runtime.device)
                elif conditions.weights_tuning not in TRAINABLE and name not in self._frozen:
                    self._frozen[name] = self._frozen_text(name)

    def trial(self, method: Any, options: MethodOptions, conditions: Conditions, seed: int) -> FusionTrial:
        return FusionTrial(self.task, self.runtime, *self._columns(options, conditions), method, options, seed)

    def restored(self, method: Any, options: MethodOptions, conditions: Conditions, origin: Origin) -> FusionTrial:
        columns, towers = self._columns(options, conditions)
        # Features are scaled as they were in its training, and not by this task's statistics.
        for name in origin.shape["widths"]:
            columns[name] = column = copy(columns[name])
            assert isinstance(column, StoredColumn)
            scaling = origin.shape["scaling"].get(name)
            column.scaling = scaling and (np.array(scaling[0]), np.array(scaling[1]))
        return FusionTrial(self.task, self.runtime, columns, towers, method, options, origin.seed, origin.shape)

    def _columns(self, options: MethodOptions, conditions: Conditions) -> tuple[dict[str, Column], nn.Module]:
        texts = [name for name in conditions.modalities if self._is_encoded(name, conditions)]
        towers, encoded = nn.ModuleDict(), self._frozen
        if texts and conditions.weights_tuning in TRAINABLE:
            rank = options.model_dump()["lora_rank"] if conditions.weights_tuning == "lora" else None
            towers = trainable_towers(self.backbone, ["text"], rank).to(self.runtime.device)
            encoded = {name: self._trainable_text(name, towers["text"]) for name in texts}
        columns = {name: (encoded if name in texts else self._stored)[name] for name in conditions.modalities}
        return columns, towers

    def _is_encoded(self, name: str, conditions: Conditions) -> bool:
        return name in self.task.about.texts and self.task.uses_backbone(self.backbone, conditions.weights_tuning)

    def _frozen_text(self, name: str) -> TextColumn:
        encoder = FrozenWords(self.backbone.main, self.runtime, *self.task.about.texts[name])
        column = TextColumn(self.task, name, self.runtime.device, encoder)
        clean = column.texts(np.concatenate(list(self.task.rows.values())))
        misspelt = [text for level in levels_met(self.task) for text in column.texts(self.task.rows["test"], level)]
        encoder.prepare(name, clean + misspelt)
        self._note_cuts(name, encoder.truncated(clean))
        return column

    def _trainable_text(self, name: str, tower: Any) -> TextColumn:
        encoder = TrainableWords(tower, self.runtime, *self.task.about.texts[name])
        self._note_cuts(name, encoder.truncated(self.task.samples.words[name]))
        return TextColumn(self.task, name, self.runtime.device, encoder)

    def _note_cuts(self, name: str, count: int) -> None:
        if count:
            self.task.note(f"The {name} of {count:,} samples is cut to the most tokens that the file or encoder holds.")
