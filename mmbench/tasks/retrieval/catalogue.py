"""The retrieval datasets. A new one in a known layout is a record here, and no code."""

from dataclasses import dataclass
from typing import Any, Literal

from mmbench.specs import TaskSpec
from mmbench.tasks.retrieval.options import (
    CaptionsDemoOptions,
    ClassOptions,
    DatasetOptions,
    DemoOptions,
    RetrievalOptions,
)


@dataclass(frozen=True)
class Layout:
    """Where one convention keeps each split. `reader` names a function in `annotations`."""

    reader: str
    test: str
    train: str | None = None
    val: str | None = None


@dataclass(frozen=True)
class Standard:
    """The published benchmark. Data that differs from it is marked non-standard."""

    items: int
    queries: int
    train: int | None = None
    ids: str | None = None  # the start of the digest of the sorted test ids
    frame_size: tuple[int, int] | None = None


@dataclass(frozen=True)
class Dataset:
    standard: Standard
    layouts: tuple[Layout, ...]
    hub: str | None
    # For a hub copy made of annotation files and archives. Without these, it is read through `datasets`.
    mirror: Layout | None = None
    archives: tuple[str, ...] = ()
    target: Literal["video", "audio", "image"] = "video"
    captions: int | None = None  # the protocol takes this many of an item's captions, the first
    id_space: str | None = None  # datasets with one id space give an item the same id; by default each has its own
    paragraphs: bool = False  # an item's sentences together are its one query
    classes: int | None = None  # set if the texts are class names, to be ranked for each item


_GRAM = Layout("gram", "descs_ret_test.json", "descs_ret_train.json", "descs_ret_val.json")
_MSRVTT_MIRROR = Layout("gram", "msrvtt_test_1k.json", "msrvtt_train_9k.json")
_DIDEMO_MIRROR = Layout("gram", "didemo_test.json", "didemo_train.json")
_TEXT_FILES = Layout("text_files", "caption")


def _dataset(name: str, description: str, citation: str, record: Dataset, **defaults: Any) -> TaskSpec:
    return TaskSpec(
        name=name,
        family="retrieval",
        target="mmbench.tasks.retrieval.datasets:DatasetTask",
        description=description,
        citation=citation,
        options=ClassOptions if record.classes else DatasetOptions,
        defaults=defaults,
        record=record,
    )


def _pictures(name: str, description: str, citation: str, standard: Standard, hub: str, ids: str) -> TaskSpec:
    karpathy = Layout("karpathy", *[f"dataset_{name}.json"] * 3)
    record = Dataset(standard, (karpathy, _GRAM), hub, target="image", captions=5, id_space=ids)
    return _dataset(name, description, citation, record)


TASKS = (
    _dataset(
        "msrvtt",
        "MSR-VTT 1k-A: text to video",
        "Xu et al., CVPR 2016; split by Yu et al., ECCV 2018",
        Dataset(
            Standard(1000, 1000, train=9000, ids="f5962338ec92", frame_size=(320, 240)),
            (_GRAM, Layout("clip4clip_msrvtt", "MSRVTT_JSFUSION_test.csv", "MSRVTT_train.9k.csv"), _MSRVTT_MIRROR),
            hub="friedrichor/MSR-VTT@c1af215a96934854f42683c19c51391aaee6f962",
            mirror=_MSRVTT_MIRROR,
            archives=("MSRVTT_Videos.zip",),
        ),
    ),
    _dataset(
        "didemo",
        "DiDeMo: paragraph to video",
        "Hendricks et al., ICCV 2017",
        Dataset(
            Standard(1003, 1003, ids="6a196ff6f7d5"),
            (_GRAM, Layout("clip4clip_didemo", "test_data.json", "train_data.json", "val_data.json"), _DIDEMO_MIRROR),
            hub="friedrichor/DiDeMo",
            mirror=_DIDEMO_MIRROR,
            archives=("DiDeMo_Videos_mp4_test.tar", "DiDeMo_Videos_mp4_train.tar.part-*"),
            paragraphs=True,
        ),
        audio_windows=2,
        max_seconds=31,
    ),
    _dataset(
        "activitynet",
        "ActivityNet Captions val_1: paragraph to video",
        "Krishna et al., ICCV 2017",
        Dataset(
            Standard(4917, 4917, train=10009),
            (_GRAM, Layout("clip4clip_activitynet", "val_1.json", "train.json")),
            hub="mteb/ActivityNet_Captions_val2@e87473c4832ea982bbeca1dde94bbebfa6ea6ada",
            paragraphs=True,
        ),
        audio_windows=2,
    ),
    _dataset(
        "vatex",
        "VATEX: text to video, ten captions a clip",
        "Wang et al., ICCV 2019",
        Dataset(Standard(1500, 15000), (_GRAM,), hub="mteb/VATEX_test_1k@b7ec075d006c825f6ec497318d93ce225880a07e"),
    ),
    _dataset(
        "audiocaps",
        "AudioCaps: text to sound, five captions a clip",
        "Kim et al., NAACL 2019",
        Dataset(
            Standard(729, 3645, ids="4718c4ab25fd"),
            (_GRAM, Layout("audiocaps", "test.csv", "train.csv", "val.csv")),
            hub="mteb/AudioCaps_AV@5fd062d13a1ea8cdf36923faaacc32c43e6de14e",
            target="audio",
        ),
    ),
    _dataset(
        "vggsound",
        "VGGSound: rank 309 class names for each clip",
        "Chen et al., ICASSP 2020",
        Dataset(
            Standard(15446, 15446),
            (_GRAM, Layout("vggsound", "vggsound.csv", "vggsound.csv")),
            hub="mteb/VGGSound@a994211ca0996558ff6cbd6977b4c1749f49c889",
            target="audio",
            classes=309,
        ),
    ),
    _pictures(
        "flickr8k",
        "Flickr8k: text to image, five captions an image",
        "Hodosh, Young and Hockenmaier, JAIR 2013",
        Standard(1000, 5000, train=7000),
        hub="clip-benchmark/wds_flickr8k",
        ids="flickr",
    ),
    _pictures(
        "flickr30k",
        "Flickr30k, Karpathy's split: text to image, five captions an image",
        "Young, Lai, Hodosh and Hockenmaier, TACL 2014",
        Standard(1000, 5000),
        hub="mteb/flickr30kt2i@e819702b287bfbe084e129a61f308a802b7c108e",
        ids="flickr",
    ),
    _pictures(
        "coco",
        "COCO, Karpathy's 5K split: text to image, five captions an image",
        "Chen et al., arXiv 1504.00325; split by Karpathy and Fei-Fei, CVPR 2015",
        Standard(5000, 25000),
        hub="mteb/mbeir_mscoco_task0@8dfc4d250094f4e241bcb93211d6c5fbc99bb0bd",
        ids="coco",
    ),
    _dataset(
        "urban1k",
        "Urban-1k: long text to image",
        "Zhang, Zhang, Dong, Zang and Wang, ECCV 2024",
        Dataset(
            Standard(1000, 1000),
            (_TEXT_FILES, _GRAM),
            hub="BeichenZhang/Urban1k",
            mirror=_TEXT_FILES,
            archives=("Urban1k.zip",),
            target="image",
        ),
    ),
    _dataset(
        "docci",
        "DOCCI: long text to image",
        "Onoe et al., ECCV 2024",
        Dataset(
            Standard(5000, 5000, train=9647),
            (Layout("docci", "docci_descriptions.jsonlines", "docci_descriptions.jsonlines"),),
            hub=None,
            target="image",
        ),
    ),
    TaskSpec(
        name="retrieval",
        family="retrieval",
        target="mmbench.tasks.retrieval.own_data:ManifestTask",
        description="Your own manifest (CSV or JSON Lines) with any named modalities",
        options=RetrievalOptions,
    ),
    TaskSpec(
        name="demo-retrieval",
        family="retrieval",
        target="mmbench.tasks.retrieval.demo:DemoTask",
        description="Synthetic clips whose picture, sound and subtitle each carry part of the caption",
        options=DemoOptions,
        defaults={"frames": 1, "epochs": 20, "batch_size": 64, "views": 1},
        quick={"train_items": 16, "val_items": 4, "test_items": 11, "batch_size": 8},
        backbone="tiny",
        synthetic=True,
    ),
    TaskSpec(
        name="demo-captions",
        family="retrieval",
        target="mmbench.tasks.retrieval.demo_captions:CaptionsDemoTask",
        description="Synthetic scenes with six kinds of caption, each telling another part",
        options=CaptionsDemoOptions,
        defaults={"epochs": 20, "batch_size": 50, "views": 1},
        quick={"train_items": 16, "val_items": 4, "test_items": 11, "batch_size": 8},
        backbone="tiny",
        synthetic=True,
    ),
)
