"""The grounding datasets."""

from collections.abc import Mapping
from dataclasses import dataclass

from mmbench.specs import TaskSpec
from mmbench.tasks.grounding.options import DatasetOptions, DemoOptions, FileOptions


@dataclass(frozen=True)
class Dataset:
    title: str
    citation: str
    partition: str  # the one that divides pictures; Google's divides objects, so its splits share pictures
    hub: str
    sentences: Mapping[str, int]  # of the published splits


_UNC = "Yu, Poirson, Yang, Berg and Berg, ECCV 2016"
DATASETS = {
    "refcoco": Dataset(
        "RefCOCO: short expressions",
        _UNC,
        "unc",
        "lmms-lab-encoder/RefCOCO",
        {"train": 120_624, "val": 10_834, "testA": 5657, "testB": 5095},
    ),
    "refcoco+": Dataset(
        "RefCOCO+: expressions without words of position",
        _UNC,
        "unc",
        "lmms-lab-encoder/RefCOCOplus",
        {"train": 120_191, "val": 10_758, "testA": 5726, "testB": 4889},
    ),
    "refcocog": Dataset(
        "RefCOCOg: long expressions",
        "Mao et al., CVPR 2016; split by Nagaraja, Morariu and Davis, ECCV 2016",
        "umd",
        "lmms-lab-encoder/RefCOCOg",
        {"train": 80_512, "val": 4896, "test": 9602},
    ),
}
CLEANED_COPY = "JierunChen/Ref-L4", "refcocos_annotation_reviewed/*.json"

TASKS = (
    *(
        TaskSpec(
            name=name,
            family="grounding",
            target="mmbench.tasks.grounding.datasets:DatasetTask",
            description=record.title,
            citation=record.citation,
            options=DatasetOptions,
        )
        for name, record in DATASETS.items()
    ),
    TaskSpec(
        name="grounding",
        family="grounding",
        target="mmbench.tasks.grounding.datasets:OwnTask",
        description="Your own COCO-style files with a caption for each box, or O365-Caption",
        options=FileOptions,
    ),
    TaskSpec(
        name="demo-grounding",
        family="grounding",
        target="mmbench.tasks.grounding.demo:DemoTask",
        description="Synthetic scenes of eight objects, each told apart only by colour, shape and side together",
        options=DemoOptions,
        defaults={"epochs": 14, "batch_size": 8, "expressions": 8},
        quick={"train_items": 10, "test_items": 4, "batch_size": 4, "expressions": 4},
        backbone="tiny",
        synthetic=True,
    ),
)
