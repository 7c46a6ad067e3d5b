"""Which frames and which stretches of sound stand for a clip."""

import bisect
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mmbench.media.sources import Kind


@dataclass(frozen=True)
class Sampling:
    frames: int = 8
    frame_rule: Literal["segments", "per-second"] = "segments"
    resize: Literal["backbone", "crop", "squash", "pad"] = "backbone"
    audio_windows: int = 1
    max_seconds: float | None = None
    crops: Literal["mild", "wide"] = "mild"  # of training views: 80 to 100% of a picture, or 8 to 100%
    long_texts: Literal["cut", "mean"] = "cut"

    def relevant_to(self, kind: Kind) -> dict[str, Any]:
        """The settings that can change the features of one kind of input."""
        names = {
            "text": ("long_texts",) * (self.long_texts != "cut"),
            "image": ("resize",),
            "video": ("frames", "frame_rule", "resize", "max_seconds"),
            "audio": ("audio_windows", "max_seconds"),
        }[kind]
        return {name: getattr(self, name) for name in names}

    def frame_indices(self, times: Sequence[float], rng: random.Random | None) -> list[int]:
        """Choose among frames shown at `times`, in seconds from the first."""
        if self.max_seconds is not None:
            times = times[: bisect.bisect_left(times, self.max_seconds)]
        if self.frame_rule == "segments":
            return segment_indices(len(times), self.frames, rng)
        seconds = [bisect.bisect_left(times, second) for second in range(math.floor(times[-1]) + 1)]
        if len(seconds) <= self.frames:
            return seconds
        return [seconds[step * (len(seconds) - 1) // max(1, self.frames - 1)] for step in range(self.frames)]


def segment_indices(total: int, count: int, rng: random.Random | None = None) -> list[int]:
    """Cut `total` into `count` runs and take the middle of each, or a random place with `rng`.

    The first runs take the remainder. With too few to choose from, the last is repeated.
    """
    if total < count:
        return [min(index, total - 1) for index in range(count)]
    short, longer = divmod(total, count)
    runs = [(index * short + min(index, longer), short + (index < longer)) for index in range(count)]
    return [start + (rng.randrange(length) if rng else (length - 1) // 2) for start, length in runs]
