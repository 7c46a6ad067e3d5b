"""What a grounding method receives. Each part is fetched only if the method reads it, and none holds an answer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from mmbench.backbones.features import Features
from mmbench.backbones.towers import Part, padded_frame
from mmbench.media.image import read_picture
from mmbench.ops import on_host, to_device
from mmbench.tasks.grounding.encoders import Encoders
from mmbench.tasks.grounding.scenes import Scene


class Detections(NamedTuple):
    boxes: Tensor  # (B, K, 4) in pixels
    logits: Tensor  # (Q, K): each expression's for the boxes of its own picture


class Pictures:
    """A batch of pictures. Boxes are (x1, y1, x2, y2), and `owners` gives each box's picture."""

    def __init__(self, encoders: Encoders, scenes: Sequence[Scene], true_candidates: bool) -> None:
        self._encoders, self._sources = encoders, [scene.source for scene in scenes]
        self._sizes = [scene.size or (0, 0) for scene in scenes]
        self._decoded: list[Part] | None = None
        self._device = encoders.runtime.device
        self._objects = [scene.objects for scene in scenes] if true_candidates else None

    def __len__(self) -> int:
        return len(self._sources)

    @cached_property
    def sizes(self) -> Tensor:
        """(B, 2) widths and heights."""
        return to_device(self._sizes, self._device, torch.float32)

    @cached_property
    def images(self) -> list[Image.Image]:
        """The pictures as they are, in RGB, for a method that brings its own model."""
        return [read_picture(source) for source in self._sources]

    @cached_property
    def maps(self) -> list[Tensor]:
        """The backbone's (B, C, h, w) feature maps of the canvas, finest first. `needs` must ask for them."""
        return self._encoders.maps(self._sources, self._decoded)

    @cached_property
    def candidates(self) -> list[Tensor] | None:
        """Each picture's annotated boxes, in no telling order. None unless task.candidates=true."""
        return None if self._objects is None else [to_device(own, self._device) for own in self._objects]

    def to_canvas(self, boxes: Tensor, owners: Tensor) -> Tensor:
        """From pixels to the square that the maps cover, which runs from 0 to 1."""
        start, span, sizes = self._placement(owners)
        return start + span * boxes / sizes

    def to_pixels(self, boxes: Tensor, owners: Tensor) -> Tensor:
        """From the canvas to pixels, cut to the picture."""
        start, span, sizes = self._placement(owners)
        return ((boxes - start) / span).clamp(0, 1) * sizes

    def crops(self, boxes: Tensor, owners: Tensor) -> Tensor:
        """(n, d) unit vectors of the backbone for boxes in pixels, each cut out and squashed. They are cached."""
        corners = boxes.round().long().tolist()
        pairs = zip(owners.tolist(), corners, strict=True)
        return self._encoders.crops([replace(self._sources[owner], crop=tuple(box)) for owner, box in pairs])

    def detect(self, expressions: Expressions) -> Detections:
        """What the open-vocabulary detector finds. `needs` must ask for it."""
        found, queries = self._encoders.detections(self._sources), self._encoders.queries(expressions.texts)
        vectors, shifts, boxes = found.split([queries.shape[1], 1, 4], dim=2)
        logits = queries[expressions.by_picture[0]] @ vectors.mT + shifts.mT
        return Detections(boxes * self.sizes.repeat(1, 2)[:, None], logits[expressions.by_picture[1]])

    def decode_ahead(self) -> None:
        if self._encoders.runs_pictures:
            self._decoded = self._encoders.decode(self._sources)

    def _placement(self, owners: Tensor) -> Sequence[Tensor]:
        """Where each owner starts on the canvas, how much it covers, and its size, for all four coordinates."""
        return (on_host(self._frames) if owners.device.type == "cpu" else self._frames)[owners].split(4, dim=-1)

    @cached_property
    def _frames(self) -> Tensor:
        side = self._encoders.padded_side
        frames = torch.tensor([padded_frame(size, side) if side else (0, 0, 1, 1) for size in self._sizes])
        pairs = *(frames / (side or 1)).split(2, dim=1), on_host(self.sizes)
        return to_device(torch.cat([pair.repeat(1, 2) for pair in pairs], dim=1), self._device)


class Expressions:
    """The expressions of a batch, picture by picture."""

    def __init__(
        self, encoders: Encoders, texts: Sequence[Sequence[str]], others: Sequence[Sequence[str]] = ()
    ) -> None:
        self._encoders, self._others, self._counts = encoders, others, [len(own) for own in texts]
        self.texts = [text for own in texts for text in own]

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def owners(self) -> Tensor:
        """(Q,): the picture that each is about."""
        owners = torch.arange(len(self._counts)).repeat_interleave(torch.tensor(self._counts))
        return to_device(owners, self._encoders.runtime.device)

    @cached_property
    def features(self) -> Features:
        """The text tower's unit vectors. If `needs` asks for maps, they come with each token's final state."""
        return self._encoders.texts(self.texts)

    @cached_property
    def by_picture(self) -> tuple[Tensor, Tensor]:
        """(B, N) rows, padded by repeating a picture's last, and a mask: `x[rows][mask]` is `x` again."""
        counts, places = torch.tensor(self._counts)[:, None], torch.arange(max(self._counts))
        rows = counts.cumsum(dim=0) - counts + torch.minimum(places, counts - 1)
        return to_device(rows, self._encoders.runtime.device), to_device(places < counts, self._encoders.runtime.device)

    @cached_property
    def others(self) -> Expressions:
        """For controls in a test: in each one's place, an expression of another picture that the seed chooses."""
        return Expressions(self._encoders, self._others)
