"""Vision&Touch: from a robot's senses at one step and its next action, predict its contact or pose at the next."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mmbench.errors import UsageError
from mmbench.tasks.data_files import files_under, reading
from mmbench.tasks.fusion.writing import About, Chunk, Padded, Writer

_NAME = re.compile(r"(?P<run>.+)_\d+_1000", re.IGNORECASE)
_FORCE_STEPS = 32


def find(data: Path) -> dict[str, Path]:
    return {path.relative_to(data).as_posix(): path for path in files_under(data, ".h5")}


def read(files: Mapping[str, Path], writer: Writer, target: str) -> About:
    import h5py

    for path in files.values():
        if not (name := _NAME.fullmatch(path.stem)):
            raise UsageError(f"{path} is not named <run>_<n>_1000.h5, so its run, and with it its split, is unknown.")
        with reading(path), h5py.File(path) as file:
            image, depth, proprio = file["image"][:-1], file["depth_data"][:-1], file["proprio"][:]
            count = len(image)
            # A picture stored channels first is (C, W, H).
            image = image.transpose((0, 1, 3, 2) if image.shape[1] == 3 else (0, 3, 1, 2))
            steps = {
                "action": file["action"][1:][:, None],
                "depth": depth.reshape(count, 1, 1, *depth.shape[1:3]),
                "force": np.tanh(file["ee_forces_continuous"][:-1, -_FORCE_STEPS:]),
                "image": image[:, None],
                "proprio": proprio[:-1, None, :8],
            }
            touching = file["contact"][1:].reshape(count, -1).sum(axis=1) > 0
            labels = touching.astype(np.int64) if target == "contact" else proprio[1:, :4].astype(np.float64)
            if any(len(each) != count for each in steps.values()):
                raise ValueError("its arrays differ in length")
        streams = {modality: Padded.whole(each) for modality, each in steps.items()}
        writer.add(Chunk("all", [f"{path.stem}/{t}" for t in range(count)], labels, streams, [name["run"]] * count))
    about = About("multibench", "classification" if target == "contact" else "regression", False, "runs")
    about.deviations.append("MultiBench validates and tests on the same random files, so its scores do not compare")
    return about
