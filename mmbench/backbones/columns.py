"""One modality of one split, as features. Methods see the same thing whether the towers are frozen or not."""

from collections.abc import Sequence
from typing import Any, Protocol

from mmbench.backbones.features import Features
from mmbench.media.sources import Source

Sources = Sequence[Source | None]  # None where an item lacks the modality


class Column(Protocol):
    """`load` may run on a background thread; `encode` runs on the device."""

    def load(self, rows: Sequence[int], view: int = 0) -> Any: ...

    def encode(self, loaded: Any) -> Features: ...

    def truncated(self) -> int:
        """How many texts were longer than the tower holds."""
