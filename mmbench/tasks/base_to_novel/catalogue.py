"""The classification datasets. A new one in a known layout is a record here, and no code."""

from dataclasses import dataclass
from typing import Any

from mmbench.specs import TaskSpec
from mmbench.tasks.base_to_novel.options import DatasetOptions, DemoOptions, DomainOptions, FewShotOptions

DEFAULT_TEMPLATE = "a photo of a {}."


@dataclass(frozen=True)
class Dataset:
    title: str
    reader: str  # a function of `layouts`
    folder: str  # as CoOp names it
    images: str  # within that
    classes: int
    test: int
    hub: str
    split_file: str = ""
    template: str = DEFAULT_TEMPLATE


def _zhou(title: str, place: str, split: str, classes: int, test: int, hub: str, template: str = "") -> Dataset:
    folder, _, images = place.partition("/")
    file = f"split_zhou_{split}.json"
    return Dataset(
        title, "split_file", folder, images, classes, test, f"mteb/{hub}", file, template or DEFAULT_TEMPLATE
    )


STANDARD = {
    "imagenet": Dataset("ImageNet", "imagenet", "imagenet", "images", 1000, 50_000, "clip-benchmark/wds_imagenet1k"),
    "caltech101": _zhou(
        "Caltech101",
        "caltech-101/101_ObjectCategories",
        "Caltech101",
        100,
        2465,
        "Caltech101@011e51e5fb01f0c820824734edb7a539ab8e6650",
    ),
    "oxford-pets": _zhou(
        "Oxford-IIIT Pets",
        "oxford_pets/images",
        "OxfordPets",
        37,
        3669,
        "OxfordPets@0aa151cd59d5b9bd21f78c2201b12d24f3c7fd4b",
        "a photo of a {}, a type of pet.",
    ),
    "stanford-cars": _zhou(
        "Stanford Cars",
        "stanford_cars",
        "StanfordCars",
        196,
        8041,
        "StanfordCars@6482538d737d7f5393f985596806453abbb67301",
    ),
    "flowers102": _zhou(
        "Oxford Flowers",
        "oxford_flowers/jpg",
        "OxfordFlowers",
        102,
        2463,
        "oxford-flowers@df976877feae05654b0fcd8b394baff731b00652",
        "a photo of a {}, a type of flower.",
    ),
    "food101": _zhou(
        "Food-101",
        "food-101/images",
        "Food101",
        101,
        30_300,
        "food101@7cca05bfde8fdad4a9b39ed14a881c800cc1dca2",
        "a photo of {}, a type of food.",
    ),
    "fgvc-aircraft": Dataset(
        "FGVC-Aircraft",
        "aircraft",
        "fgvc_aircraft",
        "images",
        100,
        3333,
        "mteb/FGVCAircraft@3ae0e4e94e37c610c26df758ec3255fa90d80e67",
        template="a photo of a {}, a type of aircraft.",
    ),
    "sun397": _zhou(
        "SUN397", "sun397/SUN397", "SUN397", 397, 19_850, "sun397@c684cff33166060e2ae05525a5c4abdf5e6d7bce"
    ),
    "dtd": _zhou(
        "Describable Textures",
        "dtd/images",
        "DescribableTextures",
        47,
        1692,
        "dtd@96726183040de9e64a590d08eaac8de940dfcbdf",
        "{} texture.",
    ),
    "eurosat": _zhou(
        "EuroSAT",
        "eurosat/2750",
        "EuroSAT",
        10,
        8100,
        "eurosat-rgb@da02b77448e750b3b034e0b5da008167b9706571",
        "a centered satellite photo of {}.",
    ),
    "ucf101": _zhou(
        "UCF101's middle frames",
        "ucf101/UCF-101-midframes",
        "UCF101",
        101,
        3783,
        "ucf101@e0618988874f6ffbf90af69fa6dccecb9be3deb3",
        "a photo of a person doing {}.",
    ),
}


def _variant(place: str, classes: int, test: int, hub: str) -> Dataset:
    folder, _, images = place.partition("/")
    return Dataset(folder, "imagenet_variant", folder, images, classes, test, f"clip-benchmark/wds_{hub}")


IMAGENET_VARIANTS = {
    "imagenet-v2": _variant("imagenetv2/imagenetv2-matched-frequency-format-val", 1000, 10_000, "imagenetv2"),
    "imagenet-sketch": _variant("imagenet-sketch/images", 1000, 50_889, "imagenet_sketch"),
    "imagenet-a": _variant("imagenet-adversarial/imagenet-a", 200, 7500, "imagenet-a"),
    "imagenet-r": _variant("imagenet-rendition/imagenet-r", 200, 30_000, "imagenet-r"),
}


def _task(name: str, kind: str, description: str, options: Any, **fields: Any) -> TaskSpec:
    target = f"mmbench.tasks.base_to_novel.{kind}"
    return TaskSpec(
        name=name, family="base-to-novel", target=target, description=description, options=options, **fields
    )


TASKS = (
    *(
        _task(
            name, "datasets:StandardTask", f"{record.title}: {record.classes:,} classes", DatasetOptions, record=record
        )
        for name, record in STANDARD.items()
    ),
    _task(
        "pacs",
        "datasets:PacsTask",
        "PACS: from photos to paintings, cartoons and sketches",
        DomainOptions,
        defaults={"protocol": "domains"},
        citation="Li, Yang, Song and Hospedales, ICCV 2017",
    ),
    _task("image-folder", "datasets:FolderTask", "Your own classes, a folder for each", FewShotOptions),
    _task(
        "demo-base-to-novel",
        "demo:DemoTask",
        "Generated shapes, with a shifted domain",
        DemoOptions,
        backbone="tiny",
        pretrained_as={"tiny": "tiny-shapes"},
        quick={"test_items": 1, "shots": 2, "batch_size": 8, "views": 2},
        synthetic=True,
    ),
)
