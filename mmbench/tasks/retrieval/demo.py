"""`demo-retrieval`: generated clips. The picture, the sound and the subtitle each tell one part of the caption.

No two clips share all their attributes, so every test caption is a new combination of known words.
"""

import itertools
import random
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.console import progress
from mmbench.tasks.retrieval.own_data import GeneratedTask
from mmbench.tasks.splits import SPLITS

_COLOURS = {
    "red": (220, 50, 40),
    "green": (50, 190, 70),
    "blue": (60, 90, 230),
    "yellow": (235, 215, 50),
    "purple": (170, 70, 200),
    "white": (240, 240, 240),
}
_SHAPES = ("disc", "ring", "bar", "pillar")
_PITCHES = {"deep": 200, "low": 500, "high": 1200, "shrill": 3000}
_RHYTHMS = ("hum", "beep")
_PLACES = {
    "kitchen": ("pass me the pan", "the soup is boiling", "chop another onion"),
    "garden": ("water the roses", "the hedge needs a trim", "pull up those weeds"),
    "station": ("the train is late", "mind the gap", "tickets please"),
    "library": ("this book is overdue", "keep your voice down", "try the top shelf"),
    "harbour": ("tie up the boat", "the tide is turning", "haul in the nets"),
    "stadium": ("what a goal", "the referee missed it", "one more lap to go"),
    "school": ("hand in your homework", "the lesson starts now", "copy it from the board"),
    "market": ("fresh apples here", "two for a pound", "keep the change"),
}
_SIDE, _FRAMES, _RATE = 64, 4, 16_000  # a clip lasts one second
_ABSENT = 0.03  # the share of clips without sound, and of those without a subtitle


class DemoTask(GeneratedTask):
    def generate(self, sizes: list[int], folder: Path) -> list[dict[str, Any]]:
        return _generate(sizes, folder)


def _generate(sizes: list[int], folder: Path) -> list[dict[str, Any]]:
    scenes = list(itertools.product(_COLOURS, _SHAPES, _PITCHES, _RHYTHMS, _PLACES))
    random.Random(0).shuffle(scenes)
    splits = [split for split, size in zip(SPLITS, sizes, strict=True) for _ in range(size)]
    rows = []
    with progress("Generating the demo clips", len(splits)) as advance:
        for number, (split, (colour, shape, pitch, rhythm, place)) in enumerate(zip(splits, scenes, strict=False)):
            rng, name = np.random.default_rng(number), f"clip{number:04d}"
            sound = _sound(pitch, rhythm, rng) if rng.random() > _ABSENT else None
            write_clip(folder / f"{name}.mp4", _frames(colour, shape, rng), sound, _FRAMES, _RATE)
            subtitle = str(rng.choice(_PLACES[place])) if rng.random() > _ABSENT else ""
            caption = f"a {colour} {shape} with a {pitch} {rhythm} in the {place}"
            rows.append({"id": name, "split": split, "caption": caption, "video": f"{name}.mp4", "subtitle": subtitle})
            advance(1)
    return rows


def _frames(colour: str, shape: str, rng: np.random.Generator) -> np.ndarray:
    """A shape that drifts over a dark ground: (frames, side, side, 3)."""
    path = np.linspace(rng.uniform(0.4, 0.6, 2), rng.uniform(0.4, 0.6, 2), _FRAMES)[:, :, None, None]
    grid = (np.mgrid[:_SIDE, :_SIDE] + 0.5) / _SIDE
    y, x = np.abs(grid - path).swapaxes(0, 1) / rng.uniform(0.26, 0.34)
    radius = np.hypot(x, y)
    inside = {
        "disc": radius < 1,
        "ring": (radius < 1) & (radius > 0.65),
        "bar": (x < 1) & (y < 0.3),
        "pillar": (x < 0.3) & (y < 1),
    }[shape]
    paint = np.clip(_COLOURS[colour] + rng.normal(0, 10, 3), 0, 255)
    return np.where(inside[..., None], paint, rng.uniform(10, 50, 3)).astype(np.uint8)


def _sound(pitch: str, rhythm: str, rng: np.random.Generator) -> np.ndarray:
    time = np.arange(_RATE) / _RATE
    tone = np.sin(2 * np.pi * _PITCHES[pitch] * rng.uniform(0.92, 1.08) * time)
    if rhythm == "beep":
        tone *= (4 * time + rng.random()) % 1 < 0.4
    return (rng.uniform(0.2, 0.5) * tone + rng.normal(0, 0.01, _RATE)).astype(np.float32)


def write_clip(path: Path, frames: np.ndarray, sound: np.ndarray | None, fps: int, sample_rate: int) -> None:
    import av

    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", rate=fps, options={"preset": "ultrafast", "threads": "1"})
        codec = video.codec_context
        codec.height, codec.width, codec.pix_fmt = *frames.shape[1:3], "yuv420p"
        audio = None if sound is None else container.add_stream("aac", rate=sample_rate, layout="mono")
        for frame in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(video.encode(None))
        if audio is not None and sound is not None:
            samples = av.AudioFrame.from_ndarray(sound[None], format="fltp", layout="mono")
            samples.sample_rate = sample_rate
            container.mux(audio.encode(samples) + audio.encode(None))
