"""Where a method's features come from: the cache, or towers that train. A modality of None means the texts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from mmbench.backbones.columns import Column, Sources
from mmbench.backbones.frozen import FrozenColumn, FrozenEncoder
from mmbench.backbones.resolve import Backbone
from mmbench.backbones.trainable import PartReader, TrainableColumn, tuned_towers
from mmbench.media.sampling import Sampling
from mmbench.media.sources import TOWER_OF, Kind
from mmbench.options import TRAINABLE, MethodOptions, Tuning
from mmbench.runtime import Runtime
from mmbench.tasks.retrieval.corpus import Split


@dataclass(frozen=True)
class Material:
    """What there is to encode, and how."""

    kinds: Mapping[str, Kind]
    splits: Mapping[str, Split]
    sampling: Sampling
    views: int  # of training pictures that are kept
    batch_size: int


class Inputs(ABC):
    def __init__(self, material: Material, backbone: Backbone, runtime: Runtime, towers: nn.ModuleDict) -> None:
        self.material, self.backbone, self.runtime = material, backbone, runtime
        self.splits, self.batch_size = material.splits, material.batch_size
        self.towers = towers  # empty if all are frozen

    def kind(self, modality: str | None) -> Kind:
        return self.material.kinds[modality] if modality else "text"

    def aligned(self, modality: str) -> bool:
        return self.backbone.aligned(TOWER_OF[self.kind(modality)])

    def passing(self, split: Split, modality: str | None, tokens: int) -> Column:
        """For inputs that pass by once, so that nothing of them is kept."""
        reader = PartReader(self.material.sampling, self.runtime, fixed_views=0)
        return TrainableColumn(self.tower(modality), split.sources(modality), reader, tokens)

    @abstractmethod
    def tower(self, modality: str | None) -> Any: ...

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

    def __init__(self, material: Material, backbone: Backbone, runtime: Runtime) -> None:
        super().__init__(material, backbone, runtime, nn.ModuleDict())
        self.encoder = FrozenEncoder(backbone, material.sampling, runtime)
        self._columns: dict[tuple[str, str | None, int], FrozenColumn] = {}

    def encode(self, wanted: Iterable[tuple[str, str | None, int]]) -> None:
        """Fill the cache for each (split, modality, tokens)."""
        # Tokens first: that pass also gives the pooled features, so nothing is encoded twice.
        for key in sorted(dict.fromkeys(wanted), key=lambda key: (not key[2], -key[2])):
            self.column(*key)

    def tower(self, modality: str | None) -> Any:
        return self.encoder.tower(self.kind(modality)).requires_grad_(False)

    def column(self, split: str, modality: str | None, tokens: int) -> FrozenColumn:
        if (key := (split, modality, tokens)) not in self._columns:
            kind, sources = self.kind(modality), self.splits[split].sources(modality)
            views = self.material.views if split == "train" and kind in ("image", "video") else 1
            self.encoder.encode(f"{split} {modality or 'captions'}", kind, sources, views, tokens)
            self._columns[key] = self.encoder.column(kind, sources, views, tokens)
        return self._columns[key]

    def own_texts(self, sources: Sources) -> Column:
        self.encoder.encode("the method's own texts", "text", sources)
        return self.encoder.column("text", sources)

    def widths(self, modality: str | None, tokens: int) -> tuple[int, int]:
        sample = self.column("test" if "test" in self.splits else next(iter(self.splits)), modality, tokens).load([0])
        return sample.pooled.shape[1], 0 if sample.tokens is None else sample.tokens.shape[2]


class TrainableInputs(Inputs):
    def __init__(self, material: Material, backbone: Backbone, towers: nn.ModuleDict, reader: PartReader) -> None:
        super().__init__(material, backbone, reader.runtime, towers)
        self._reader = reader

    def tower(self, modality: str | None) -> Any:
        return self.towers[TOWER_OF[self.kind(modality)]]

    def column(self, split: str, modality: str | None, tokens: int) -> Column:
        return TrainableColumn(self.tower(modality), self.splits[split].sources(modality), self._reader, tokens)

    def own_texts(self, sources: Sources) -> Column:
        return TrainableColumn(self.tower(None), sources, self._reader, 0)

    def widths(self, modality: str | None, tokens: int) -> tuple[int, int]:
        tower = self.tower(modality)
        return tower.width, tower.token_width if tokens else 0


class InputsByTuning:
    """What the runs of one command share: frozen features, and decoded inputs for towers that train."""

    def __init__(self, material: Material, backbone: Backbone, runtime: Runtime) -> None:
        self.frozen = FrozenInputs(material, backbone, runtime)
        self._reader = PartReader(material.sampling, runtime, material.views)

    def get(self, tuning: Tuning, options: MethodOptions, modalities: Iterable[str]) -> Inputs:
        frozen = self.frozen
        if tuning not in TRAINABLE:
            return frozen
        frozen.encoder.unload()
        names = [TOWER_OF[frozen.kind(modality)] for modality in (None, *modalities)]
        towers = tuned_towers(frozen.backbone, names, tuning, options, frozen.runtime)
        return TrainableInputs(frozen.material, frozen.backbone, towers, self._reader)
