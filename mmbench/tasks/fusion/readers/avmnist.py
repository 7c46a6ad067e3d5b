"""AV-MNIST, as MultiBench lays it out."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mmbench.errors import UsageError
from mmbench.tasks.data_files import named_files, reading
from mmbench.tasks.fusion.writing import About, Chunk, Padded, Writer, row_slices

_SIDES = {"image": 28, "audio": 112}
_FILES = {"image": "image/{}_data.npy", "audio": "audio/{}_data.npy", "labels": "{}_labels.npy"}


def find(data: Path) -> dict[str, Path]:
    return named_files(data, *(name.format(part) for part in ("train", "test") for name in _FILES.values()))


def read(files: Mapping[str, Path], writer: Writer) -> About:
    for part in ("train", "test"):
        arrays = {}
        for name, pattern in _FILES.items():
            with reading(path := files[pattern.format(part)]):
                array = np.load(path, mmap_mode="r")
                arrays[name] = array.reshape(
                    len(array), *((1, 1, _SIDES[name], _SIDES[name]) if name in _SIDES else ())
                )
        count = len(arrays["labels"])
        if any(len(array) != count for array in arrays.values()):
            raise UsageError(f"The {part} files differ in length: { {name: len(a) for name, a in arrays.items()} }.")
        # The last twelfth of the training file validates: rows 55,000 to 59,999 of the published one.
        cut = count - count // 12
        for split, start, stop in [("train", 0, cut), ("val", cut, count)] if part == "train" else [(part, 0, count)]:
            for some in row_slices(stop - start, *arrays.values()):
                rows = slice(start + some.start, start + some.stop)
                ids = [f"{part}/{row}" for row in range(rows.start, rows.stop)]
                streams = {name: Padded.whole(_scaled(arrays[name][rows])) for name in _SIDES}
                writer.add(Chunk(split, ids, np.array(arrays["labels"][rows]), streams))
    return About("multibench", "classification", aligned=True)


def _scaled(pictures: np.ndarray) -> np.ndarray:
    # Bytes stay bytes on disk, and are divided when they are loaded.
    return pictures if pictures.dtype == np.uint8 else pictures / 255
