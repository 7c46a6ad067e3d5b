"""A stand-in for every task that needs outside data: its published layout, filled with noise.

At full size it has the published numbers of files, texts and samples, so it shows what those cost. Scores on it mean
nothing, and its pictures and clips are far smaller than real ones.
"""

from pathlib import Path

from mmbench import TaskSpec
from mmbench.storage.atomic import build_folder_once
from stand_ins import base_to_novel, fusion, grounding, retrieval
from stand_ins.noise import Noise

_FAMILIES = {"retrieval": retrieval, "grounding": grounding, "base-to-novel": base_to_novel, "fusion": fusion}


def write(spec: TaskSpec, folder: Path, full_size: bool) -> Path:
    """A folder that is already there is kept."""
    return build_folder_once(
        folder, lambda draft: _FAMILIES[spec.family].write(spec, draft, Noise(spec.name, full_size))
    )
