"""Seeded pictures, clips and sentences. No two files have the same bytes, since mmbench would encode them only once."""

import io
import json
import random
import struct
import tempfile
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmbench.tasks.retrieval.demo import write_clip

SIDE = 64
_LOOKS = 50  # of pictures and of clips
_WORDS = [f"{start}{end}" for start in ("sun", "sea", "sky", "air", "day") for end in ("light", "line", "way", "side")]


class Noise:
    def __init__(self, name: str, full_size: bool) -> None:
        self.name, self.full_size = name, full_size
        self.arrays, self._choices, self._files = (
            np.random.default_rng(zlib.crc32(name.encode())),
            random.Random(name),
            0,
        )

    def count(self, published: int, small: int) -> int:
        return published if self.full_size else min(published, small)

    def sentence(self, words: int = 8) -> str:
        return " ".join(self._choices.choices(_WORDS, k=words))

    def picture(self, path: Path) -> None:
        content, mark = self._choices.choice(self._pictures), self._mark()
        put(path, content[:2] + struct.pack(">HH", 0xFFFE, 2 + len(mark)) + mark + content[2:])  # a JPEG comment

    def clip(self, path: Path) -> None:
        mark = self._mark()
        put(path, self._choices.choice(self._clips) + struct.pack(">I4s", 8 + len(mark), b"free") + mark)

    def _mark(self) -> bytes:
        self._files += 1
        return f"{self.name} {self._files}".encode()

    def _frames(self, count: int) -> np.ndarray:
        return (
            self.arrays.integers(256, size=(count, 4, 4, 3), dtype=np.uint8).repeat(SIDE // 4, 1).repeat(SIDE // 4, 2)
        )

    @cached_property
    def _pictures(self) -> list[bytes]:
        files = [io.BytesIO() for _ in range(_LOOKS)]
        for frame, file in zip(self._frames(_LOOKS), files, strict=True):
            Image.fromarray(frame).save(file, "JPEG")
        return [file.getvalue() for file in files]

    @cached_property
    def _clips(self) -> list[bytes]:
        """Two seconds each, with sound."""
        clips = []
        with tempfile.TemporaryDirectory() as scratch:
            for pitch in self.arrays.uniform(0.1, 1, _LOOKS):
                sound = 0.4 * np.sin(pitch * np.arange(32_000, dtype=np.float32), dtype=np.float32)
                write_clip(path := Path(scratch, "clip.mp4"), self._frames(8), sound, 4, 16_000)
                clips.append(path.read_bytes())
        return clips


def put(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def put_json(path: Path, content: Any) -> None:
    put(path, json.dumps(content).encode())


def put_lines(path: Path, lines: Any) -> None:
    put(path, "".join(f"{line}\n" for line in lines).encode())
