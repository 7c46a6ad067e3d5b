"""The fusion datasets. A new one in a known layout is a record here, and no code."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mmbench.specs import TaskSpec
from mmbench.tasks.fusion.options import ArrayOptions, DemoOptions, FusionTaskOptions, SequenceOptions, TouchOptions


@dataclass(frozen=True)
class Standard:
    """A published file: its training, validation and test samples, and the width of each modality that varies."""

    counts: tuple[int, int, int]
    widths: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Dataset:
    reader: str  # a module of `readers` with the functions `find` and `read`
    remedy: str  # where to get the data, and how to lay it out
    standards: tuple[Standard, ...] | None = None  # None if only the reader can tell
    reading: Mapping[str, Any] = field(default_factory=dict)  # for its `read`
    # MultiBench gives each modality of its affect data a third of the noise when all are corrupted together.
    joint_noise: float = 1.0


_MULTIBENCH = "the links in the README of github.com/pliang279/MultiBench"


def _affect(files: str, *standards: tuple[tuple[int, int, int], tuple[int, int, int]], sentiment: bool) -> Dataset:
    return Dataset(
        "affect",
        f"Download {files}. Give --data the pickle, or a folder that holds no other. It is a dictionary of train, "
        "valid and test, each with text, audio, vision, labels and id.",
        tuple(Standard(counts, dict(zip(("text", "audio", "vision"), w, strict=True))) for counts, w in standards),
        {"sentiment": sentiment},
        joint_noise=1 / 3,
    )


def _task(name: str, description: str, citation: str, record: Dataset, options: Any, **defaults: Any) -> TaskSpec:
    return TaskSpec(
        name=name,
        family="fusion",
        target="mmbench.tasks.fusion.task:FusionTask",
        description=description,
        citation=citation,
        options=options,
        defaults=defaults,
        record=record,
        backbone="bert",
    )


_MMSA = "Processed/aligned_50.pkl or unaligned_50.pkl by the links in the README of github.com/thuiar/MMSA"
_OWN = Dataset(
    "arrays",
    "Give --data an NPZ or HDF5 file with the arrays train/labels, test/labels and, for each modality, "
    "train/NAME and test/NAME of shape (samples, steps, width). docs/fusion-data.md has the other layouts.",
    (),
)

TASKS = (
    _task(
        "mosi",
        "CMU-MOSI: sentiment from words, voice and face",
        "Zadeh, Zellers, Pincus and Morency, 2016",
        _affect(
            f"mosi_data.pkl or mosi_raw.pkl by {_MULTIBENCH}, or MOSI/{_MMSA}",
            ((1284, 229, 686), (300, 5, 20)),
            ((1284, 229, 686), (768, 5, 20)),
            ((1283, 214, 686), (300, 74, 35)),
            sentiment=True,
        ),
        SequenceOptions,
    ),
    _task(
        "mosei",
        "CMU-MOSEI: sentiment from words, voice and face",
        "Zadeh, Liang, Poria, Cambria and Morency, ACL 2018",
        _affect(
            f"mosei_senti_data.pkl by {_MULTIBENCH}, or MOSEI/{_MMSA}",
            ((16265, 1869, 4643), (300, 74, 35)),
            ((16326, 1871, 4659), (768, 74, 35)),
            sentiment=True,
        ),
        SequenceOptions,
    ),
    _task(
        "ur-funny",
        "UR-FUNNY: humour in talks",
        "Hasan et al., EMNLP 2019",
        _affect(f"humor.pkl by {_MULTIBENCH}", ((8074, 1034, 1058), (300, 81, 371)), sentiment=False),
        SequenceOptions,
    ),
    _task(
        "mustard",
        "MUStARD: sarcasm in sitcoms",
        "Castro et al., ACL 2019",
        _affect(f"sarcasm.pkl by {_MULTIBENCH}", ((414, 138, 138), (300, 81, 371)), sentiment=False),
        SequenceOptions,
    ),
    _task(
        "avmnist",
        "AV-MNIST: written and spoken digits",
        "Vielzeuf, Lechervy, Pateux and Jurie, 2018",
        Dataset(
            "avmnist",
            f"Download avmnist.tar.gz by {_MULTIBENCH}, and unpack it. Give --data the folder with "
            "image/{train,test}_data.npy, audio/{train,test}_data.npy and {train,test}_labels.npy.",
            (Standard((55_000, 5_000, 10_000)),),
        ),
        FusionTaskOptions,
        epochs=30,
    ),
    _task(
        "mujoco-push",
        "MuJoCo Push: an object's position from a robot's camera, pose, touch and controls",
        "Lee, Yi, Martin-Martin, Savarese and Bohg, IROS 2020",
        Dataset(
            "push",
            f"Download gentle_push_1000.hdf5, gentle_push_10.hdf5 and gentle_push_300.hdf5 by {_MULTIBENCH}. "
            "Give --data the folder that holds the three.",
            (Standard((29_000, 290, 8_700)),),
        ),
        FusionTaskOptions,
        epochs=20,
        standardise=True,
    ),
    _task(
        "vision-touch",
        "Vision&Touch: the next contact or pose from pictures, depth, forces and actions",
        "Lee et al., ICRA 2019",
        Dataset(
            "touch",
            "Download and unpack triangle_real_data with datasets/robotics/download_data.sh of "
            "github.com/pliang279/MultiBench. Give --data that folder of <run>_<n>_1000.h5 files.",
        ),
        TouchOptions,
        epochs=15,
        batch_size=64,
    ),
    _task("fusion", "Your own arrays, in NPZ or HDF5", "", _OWN, ArrayOptions),
    TaskSpec(
        name="demo-fusion",
        family="fusion",
        target="mmbench.tasks.fusion.demo:DemoTask",
        description="Generated sequences whose label needs three modalities at one step",
        options=DemoOptions,
        defaults={"epochs": 15},
        quick={"train_items": 24, "val_items": 6, "test_items": 11, "batch_size": 8, "noise": "off"},
        record=Dataset("arrays", ""),
        backbone="bert",
        synthetic=True,
    ),
)
