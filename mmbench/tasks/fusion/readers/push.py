"""MuJoCo Push: trajectories cut into windows, with the object's position as the target at every step."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mmbench.tasks.data_files import named_files, reading
from mmbench.tasks.fusion.writing import About, Chunk, Padded, Writer

_FILES = {"train": "gentle_push_1000.hdf5", "val": "gentle_push_10.hdf5", "test": "gentle_push_300.hdf5"}
_WINDOW = 16
# MultiBench reports MSE on targets scaled with these.
_TARGET_MEAN, _TARGET_DEVIATION = np.array([0.4970164, -0.00916641]), np.array([0.0572766, 0.06118315])


def find(data: Path) -> dict[str, Path]:
    return named_files(data, *_FILES.values())


def read(files: Mapping[str, Path], writer: Writer) -> About:
    import h5py

    short = 0
    for split, name in _FILES.items():
        with reading(files[name]), h5py.File(files[name]) as file:
            for key, trajectory in file.items():
                position, contact = trajectory["eef_pos"][:], trajectory["contact"][:].reshape(-1, 1)
                previous = np.concatenate([position[:1], position[:-1]])
                steps = {
                    "control": np.hstack([previous, position - previous, contact]),
                    "image": trajectory["image"][:][:, None],
                    "position": position,
                    "sensors": np.hstack([trajectory["force"][:], contact]),
                }
                targets = (trajectory["Cylinder0_pos"][:, :2] - _TARGET_MEAN) / _TARGET_DEVIATION
                if len({len(each) for each in (targets, *steps.values())}) > 1:
                    raise ValueError(f"the arrays of {key} differ in length")
                # Windows side by side from step 0, and again from step 8.
                starts = np.arange(0, len(position) - _WINDOW + 1, _WINDOW // 2)
                windows, group = starts[:, None] + np.arange(_WINDOW), f"{split}/{key}"
                streams = {modality: Padded.whole(each[windows]) for modality, each in steps.items()}
                ids = [f"{group}/{start}" for start in starts]
                writer.add(Chunk(split, ids, targets[windows], streams, [group] * len(ids)))
                short += not ids
    if short:
        writer.notes.append(f"{short:,} trajectories have fewer than {_WINDOW} steps, and so give no window.")
    return About("multibench", "regression", aligned=True, group_name="trajectories")
