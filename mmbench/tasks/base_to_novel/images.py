"""What a classification method receives of its pictures. Each part is fetched only if the method reads it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mmbench.backbones.encoding import PATCHES, encode_parts
from mmbench.backbones.features import Features
from mmbench.backbones.frozen import FrozenColumn, FrozenEncoder
from mmbench.backbones.towers import Part
from mmbench.backbones.trainable import PartReader
from mmbench.errors import MMBenchError
from mmbench.media.sources import Source
from mmbench.ops import to_device
from mmbench.storage.hashing import digest, file_digests
from mmbench.tasks.base_to_novel.collection import Picture


class Album:
    """One set's pictures. Views below `views` come from the feature cache, and any other is encoded on the spot."""

    def __init__(
        self,
        label: str,
        pictures: Sequence[Picture],
        views: int,
        patches: bool,
        frozen: FrozenEncoder,
        reader: PartReader,
    ) -> None:
        self.label, self.pictures, self.views, self.frozen, self._reader = label, pictures, views, frozen, reader
        self.tokens = PATCHES if patches else 0
        contents = file_digests(paths := [picture.path for picture in pictures])
        self._sources = [Source("image", path=path, digest=contents[path]) for path in paths]
        self._columns: dict[int, FrozenColumn] = {}
        self._partners: dict[int, np.ndarray] = {}

    def prepare(self) -> None:
        """Put every cached view in the cache."""
        if not self._columns and self._sources:
            self.frozen.encode(self.label, "image", self._sources, self.views, self.tokens)
            self._columns = {t: self.frozen.column("image", self._sources, self.views, t) for t in {0, self.tokens}}

    def features(self, rows: np.ndarray, view: int, patches: bool) -> Features:
        runtime = self.frozen.runtime
        if patches and not self.tokens:
            raise MMBenchError("A method reads `patches`, so its options' `needs` must return Needs(patches=True).")
        if view < self.views:
            self.prepare()
            return self._columns[self.tokens if patches else 0].load(rows.tolist(), view).to(runtime.device)
        with torch.no_grad(), runtime.autocast():
            tower = self.frozen.tower("image")
            return encode_parts(tower, self.parts(rows, view), self.tokens, runtime.device)

    def parts(self, rows: np.ndarray, view: int) -> list[list[Part]]:
        return self._reader.read(self.frozen.tower("image"), [self._sources[row] for row in rows], view)

    def partners(self, seed: int) -> np.ndarray:
        """For each row, the next in a random circle through the set."""
        if seed not in self._partners:
            circle = np.argsort([digest("partner", seed, picture.id) for picture in self.pictures])
            self._partners[seed] = np.roll(circle, -1)[circle.argsort()]
        return self._partners[seed]


class Images:
    """A batch of pictures, without ids or labels."""

    def __init__(self, album: Album, rows: np.ndarray, view: int, seed: int) -> None:
        self._album, self._rows, self._view, self._seed = album, rows, view, seed

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def features(self) -> Tensor:
        """(B, D) unit features from the frozen image tower."""
        return self._encoded.pooled

    @cached_property
    def patches(self) -> Tensor:
        """(B, P, D) unit features of the patches, in the same space. The options' `needs` must ask for them."""
        fresh = self._view >= self._album.views and self._album.tokens
        patches = (self._encoded if fresh else self._album.features(self._rows, self._view, patches=True)).tokens
        assert patches is not None
        return patches

    @cached_property
    def pixels(self) -> Tensor:
        """(B, H, W, 3) bytes, for `FrozenTowers.prompted_images`."""
        parts = [own[0] for own in self._album.parts(self._rows, self._view)]
        return to_device(self._album.frozen.tower("image").collate(parts), self._album.frozen.runtime.device)

    @cached_property
    def others(self) -> Images:
        """For controls: another picture of the same set for each, which the seed decides and the batch does not."""
        return Images(self._album, self._album.partners(self._seed)[self._rows], self._view, self._seed)

    @cached_property
    def _encoded(self) -> Features:
        return self._album.features(self._rows, self._view, patches=False)
