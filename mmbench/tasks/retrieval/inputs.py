"""Where a trial's features come from: the cache, or towers that train. A modality of None means the texts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from torch import nn

from mmbench.backbones.columns import Column, Sources
from mmbench.backbones.frozen import FrozenColumn, FrozenEncoder
from mmbench.backbones.resolve import Backbone
from mmbench.backbones.trainable import PartReader, TrainableColumn
from mmbench.media.sources import TOWER_OF, Kind
from mmbench.runtime import Runtime
from mmbench.tasks.retrieval.task import RetrievalTask


class Inputs(ABC):
    def __init__(self, task: RetrievalTask, backbone: Backbone, towers: nn.ModuleDict) -> None:
        self.task, self.backbone = task, backbone
        self.towers = towers  # empty if all are frozen

    def kind(self, modality: str | None) -> Kind:
        return self.task.kinds[modality] if modality else "text"

    def aligned(self, modality: str) -> bool:
        return self.backbone.aligned(TOWER_OF[self.kind(modality)])

    @abstractmethod
    def column(self, split: str, modality: str | None, tokens: int) -> Column: ...

    @abstractmethod
    def own_texts(self, sources: Sources) -> Column:
        """Texts that a method supplies."""

    @abstractmethod
    def widths(self, modality: str | None, tokens: int) -> tuple[int, int]:
        """The width of the pooled vectors, and of the tokens if there are any."""


class FrozenInputs(Inputs):
    """One serves every frozen run of a command."""

    def __init__(self, task: RetrievalTask, backbone: Backbone, runtime: Runtime) -> None:
        super().__init__(task, backbone, nn.ModuleDict())
        self.encoder = FrozenEncoder(backbone, task.options.sampling, runtime)
        self._columns: dict[tuple[str, str | None, int], FrozenColumn] = {}

    def encode(self, wanted: Iterable[tuple[str, str | None, int]]) -> None:
        """Fill the cache for each (split, modality, tokens)."""
        # Tokens first: that pass also gives the pooled features, so nothing is encoded twice.
        for split, modality, tokens in sorted(dict.fromkeys(wanted), key=lambda key: -key[2]):
            label = f"{split} {modality or 'captions'}"
            self.encoder.encode(label, self.kind(modality), *self._sources_and_views(split, modality), tokens)

    def column(self, split: str, modality: str | None, tokens: int) -> FrozenColumn:
        if (key := (split, modality, tokens)) not in self._columns:
            sources, views = self._sources_and_views(split, modality)
            self._columns[key] = self.encoder.column(self.kind(modality), sources, views, tokens)
        return self._columns[key]

    def own_texts(self, sources: Sources) -> Column:
        self.encoder.encode("the method's own texts", "text", sources)
        return self.encoder.column("text", sources)

    def widths(self, modality: str | None, tokens: int) -> tuple[int, int]:
        sample = self.column("test", modality, tokens).load([0])
        return sample.pooled.shape[1], 0 if sample.tokens is None else sample.tokens.shape[2]

    def _sources_and_views(self, split: str, modality: str | None) -> tuple[Sequence[Any], int]:
        views = self.task.options.views if split == "train" and self.kind(modality) in ("image", "video") else 1
        return self.task.splits[split].sources(modality), views or 1


class TrainableInputs(Inputs):
    def __init__(self, task: RetrievalTask, backbone: Backbone, towers: nn.ModuleDict, reader: PartReader) -> None:
        super().__init__(task, backbone, towers)
        self._reader = reader

    def column(self, split: str, modality: str | None, tokens: int) -> Column:
        return TrainableColumn(self._tower(modality), self.task.splits[split].sources(modality), self._reader, tokens)

    def own_texts(self, sources: Sources) -> Column:
        return TrainableColumn(self._tower(None), sources, self._reader, 0)

    def widths(self, modality: str | None, tokens: int) -> tuple[int, int]:
        tower = self._tower(modality)
        return tower.width, tower.token_width if tokens else 0

    def _tower(self, modality: str | None) -> Any:
        return self.towers[TOWER_OF[self.kind(modality)]]
