"""What a weights file says about itself, so that it can be scored elsewhere. Reading it imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from pydantic import BaseModel, ConfigDict, ValidationError

from mmbench.errors import UsageError
from mmbench.options import Tuning

# The tensor that holds `marks_of` the hashes of every training and validation item.
SEEN = "__seen__"


class Origin(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    method: str  # with its arm, unless that acts only in the test
    family: str
    task: str
    protocol: str
    seed: int
    options: dict[str, Any]
    changed: list[str]  # the options that differ from the method's defaults
    backbone: str
    local: bool  # whether the backbone is a folder, whose path is not kept
    revision: str
    encoders: dict[str, dict[str, str]]
    tuning: Tuning
    training: str  # the hash of all else that decided the training: conditions, code and engine
    inputs: dict[str, Any]  # its modalities and preprocessing, to tell trainings apart in messages
    shape: dict[str, Any]  # what its family needs to build the same model again
    lineage: list[str] = []  # the protocols that it was trained under before this one, first to last


@dataclass(frozen=True)
class Kept:
    """One seed's weights."""

    path: Path
    origin: Origin
    checksum: str

    @classmethod
    def read(cls, path: Path) -> Kept:
        try:
            with safetensors.safe_open(path, "np") as file:
                metadata = file.metadata() or {}
            if "checksum" in metadata and "origin" not in metadata:
                raise UsageError(
                    f"{path} does not record how it was trained: an earlier version wrote it, or a task whose "
                    "weights cannot be used elsewhere. Train it again, with --force."
                )
            return cls(path, Origin.model_validate_json(metadata["origin"]), metadata["checksum"])
        except OSError, safetensors.SafetensorError, KeyError, ValidationError:
            raise UsageError(f"{path} is missing, damaged, or no weights file that mmbench wrote.") from None

    def seen(self) -> np.ndarray:
        with safetensors.safe_open(self.path, "np") as file:
            return file.get_tensor(SEEN)
