"""Where a grounding trial's features come from: the cache, or towers that run at every step."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from mmbench.backbones.encoding import CELLS, DETECTIONS, SEQUENCE
from mmbench.backbones.features import Features
from mmbench.backbones.frozen import FrozenEncoder
from mmbench.backbones.passes import through
from mmbench.backbones.resolve import Backbone
from mmbench.backbones.towers import ImageTower, Part, as_map
from mmbench.backbones.trainable import PartReader, TrainableColumn
from mmbench.media.sampling import Sampling
from mmbench.media.sources import Kind, Source
from mmbench.ops import to_device
from mmbench.options import Needs
from mmbench.runtime import Runtime

_SQUASHED = Sampling(resize="squash")  # a crop would lose objects


class Frozen:
    """The models that all runs of a command share."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        self.backbone, self.runtime = backbone, runtime
        self.main = FrozenEncoder(backbone, _SQUASHED, runtime)
        self._readers: dict[int | None, PartReader] = {}

    @cached_property
    def detector(self) -> FrozenEncoder:
        return FrozenEncoder(self.backbone.detector(), _SQUASHED, self.runtime)

    @cached_property
    def resizable(self) -> FrozenEncoder:
        """Its own copy of the towers, since a size is set on them that cached features must not see."""
        return FrozenEncoder(self.backbone, _SQUASHED, self.runtime)

    def reader(self, size: int | None) -> PartReader:
        resize: Any = "pad" if self.backbone.provider("image").spec.padded else "squash"
        return self._readers.setdefault(size, PartReader(Sampling(resize=resize), self.runtime, fixed_views=1))


class Encoders:
    """`towers` is empty unless they train. A convolutional model's maps are too large to cache, so it always runs."""

    def __init__(self, frozen: Frozen, needs: Needs, towers: nn.ModuleDict, size: int | None, detects: bool) -> None:
        self.frozen, self.towers, self.runtime = frozen, towers, frozen.runtime
        self._needs, self._size, self._detects = needs, size, detects
        self._reads_texts = needs.maps or needs.crops  # otherwise they are encoded only if the method turns out to ask
        self.runs_pictures = needs.maps and (bool(towers) or size is not None)
        self.padded_side = size if frozen.backbone.provider("image").spec.padded else None

    def fill(self, label: str, pictures: Sequence[Source], texts: Sequence[str]) -> None:
        """Put in the cache all that the method will read of a split, which is faster than batch by batch."""
        sources = [Source("text", text) for text in dict.fromkeys(texts)]
        if self._detects:
            self.frozen.detector.encode(f"{label} pictures for the detector", "image", pictures, tokens=DETECTIONS)
            self.frozen.detector.encode(f"{label} expressions for the detector", "text", sources)
        if self._needs.maps and not self.runs_pictures:
            self.frozen.main.encode(f"{label} pictures", "image", pictures, tokens=CELLS)
        if self._reads_texts and not self.towers:
            self.frozen.main.encode(f"{label} expressions", "text", sources, tokens=self._text_tokens)

    def texts(self, texts: Sequence[str]) -> Features:
        place = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        sources = [Source("text", text) for text in place]
        if self.towers:
            column = TrainableColumn(self._tower("text"), sources, self.frozen.reader(self._size), self._text_tokens)
            with self.runtime.autocast():
                features = column.encode(column.load(range(len(sources))))
        else:
            features = self._cached(self.frozen.main, "text", sources, self._text_tokens)
        return features[to_device([place[text] for text in texts], self.runtime.device)]

    def truncated(self, texts: Sequence[str]) -> int:
        """How many of these texts some encoder in use had to cut."""
        sources, cut = [Source("text", text) for text in texts], torch.zeros(len(texts), dtype=torch.bool)
        if self._detects:
            cut |= self.frozen.detector.column("text", sources).cut
        if self.towers:
            cut |= torch.tensor([self._tower("text").prepare(text).truncated for text in texts])
        elif self._reads_texts:
            cut |= self.frozen.main.column("text", sources).cut
        return int(cut.sum())

    def decode(self, pictures: Sequence[Source]) -> list[Part]:
        return [parts[0] for parts in self.frozen.reader(self._size).read(self._picture_tower, pictures, 0)]

    def maps(self, pictures: Sequence[Source], decoded: Sequence[Part] | None = None) -> list[Tensor]:
        if not self.runs_pictures:
            cells = self._cached(self.frozen.main, "image", pictures, CELLS).tokens
            assert cells is not None
            return [as_map(cells)]
        tower, device = self._picture_tower, self.runtime.device
        pixels = to_device(tower.collate(decoded or self.decode(pictures)), device)
        with self.runtime.autocast(), torch.set_grad_enabled(bool(self.towers) and torch.is_grad_enabled()):
            return [each.float() for each in through(tower, tower.maps, pixels)]

    def crops(self, crops: Sequence[Source]) -> Tensor:
        return self._cached(self.frozen.main, "image", crops, 0).pooled

    def detections(self, pictures: Sequence[Source]) -> Tensor:
        found = self._cached(self.frozen.detector, "image", pictures, DETECTIONS).tokens
        assert found is not None
        return found

    def queries(self, texts: Sequence[str]) -> Tensor:
        return self._cached(self.frozen.detector, "text", [Source("text", text) for text in texts], 0).pooled

    @property
    def _text_tokens(self) -> int:
        return SEQUENCE if self._needs.maps else 0

    @cached_property
    def _picture_tower(self) -> ImageTower:
        tower = self._tower("image")
        if self._size:
            tower.size = self._size, self._size
        return tower

    def _tower(self, kind: Kind) -> Any:
        return self.towers[kind] if self.towers else self.frozen.resizable.tower(kind)

    def _cached(self, encoder: FrozenEncoder, kind: Kind, sources: Sequence[Source], tokens: int) -> Features:
        encoder.encode_here(kind, sources, tokens)
        return encoder.column(kind, sources, tokens=tokens).load(range(len(sources))).to(self.runtime.device)
