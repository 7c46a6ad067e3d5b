"""MultiBench's files, and a user's own arrays."""

import pickle
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mmbench import TaskSpec
from stand_ins.noise import Noise

_SPLITS, _FEW = ("train", "valid", "test"), (24, 6, 8)


def write(spec: TaskSpec, folder: Path, noise: Noise) -> None:
    writers = {"affect": _affect, "avmnist": _avmnist, "push": _push, "touch": _touch, "arrays": _arrays}
    writers[spec.record.reader](spec.record, folder, noise)


def _values(noise: Noise, *shape: int) -> np.ndarray:
    return noise.arrays.random(shape, dtype=np.float32)


def _bytes(noise: Noise, *shape: int) -> np.ndarray:
    return noise.arrays.integers(256, size=shape, dtype=np.uint8)


def _affect(record: Any, folder: Path, noise: Noise) -> None:
    """MultiBench's arrays, padded in front. A small sentiment set has MMSA's, with the raw text that BERT reads."""
    standard, sentiment, content = record.standards[0], record.reading["sentiment"], {}
    for split, published, few in zip(_SPLITS, standard.counts, _FEW, strict=True):
        count, steps = noise.count(published, few), noise.count(50, 8)
        lengths, labels = noise.arrays.integers(3, steps + 1, count), np.arange(count) % 7 - 3.0
        valid = np.arange(steps) < lengths[:, None]
        own: dict[str, Any] = {"id": [f"{split}{row // 5}_{row}" for row in range(count)]}
        if sentiment and not noise.full_size:
            own |= {"regression_labels": labels, "text_bert": np.stack([valid] * 3, axis=1)}
            own["raw_text"] = [noise.sentence(1 + length // 4) for length in lengths.tolist()]
        else:
            own["labels"], valid = labels[:, None, None], valid[:, ::-1]
        content[split] = own | {
            m: _values(noise, count, steps, w) * valid[..., None] for m, w in standard.widths.items()
        }
    with (folder / "data.pkl").open("wb") as file:
        pickle.dump(content, file, protocol=4)


def _avmnist(record: Any, folder: Path, noise: Noise) -> None:
    for part, count in {"train": noise.count(60_000, 48), "test": noise.count(10_000, 10)}.items():
        np.save(folder / f"{part}_labels.npy", np.arange(count) % 10)
        for name, side in {"image": 28, "audio": 112}.items():
            (folder / name).mkdir(exist_ok=True)
            np.save(folder / name / f"{part}_data.npy", _bytes(noise, count, side, side))


def _push(record: Any, folder: Path, noise: Noise) -> None:
    shapes = {"eef_pos": (3,), "contact": (), "force": (6,), "image": (32, 32), "Cylinder0_pos": (3,)}
    for count in (1000, 10, 300):
        with h5py.File(folder / f"gentle_push_{count}.hdf5", "w") as file:
            for number in range(noise.count(count, 3)):
                for name, shape in shapes.items():
                    file[f"trajectory{number}/{name}"] = _values(noise, noise.count(240, 24), *shape)


def _touch(record: Any, folder: Path, noise: Noise) -> None:
    """Even at full size it has only 300 files, which take 2 GB."""
    steps, side = noise.count(50, 4), noise.count(128, 32)
    shapes = {"depth_data": (side, side, 1), "proprio": (8,), "action": (4,), "ee_forces_continuous": (50, 6)}
    for run in range(noise.count(300, 10)):
        with h5py.File(folder / f"run{run}_0_1000.h5", "w") as file:
            file["image"], file["contact"] = _bytes(noise, steps, side, side, 3), np.arange(steps) % 2
            for name, shape in shapes.items():
                file[name] = _values(noise, steps, *shape)


def _arrays(record: Any, folder: Path, noise: Noise) -> None:
    arrays = {}
    for split, many, few in zip(_SPLITS, (40_000, 5000, 5000), _FEW, strict=True):
        arrays[f"{split}/labels"] = np.arange(count := noise.count(many, few)) % 4
        arrays |= {f"{split}/{name}": _values(noise, count, 20, 16) for name in ("audio", "motion")}
    np.savez(folder / "own.npz", allow_pickle=False, **arrays)
