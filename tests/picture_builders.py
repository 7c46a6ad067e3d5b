"""Small image datasets in the layouts of the base-to-novel family."""

import zlib

import numpy as np
import torch
from PIL import Image

from builders import write_json
from mmbench import ClassificationContext, FrozenTowers, registry
from mmbench.backbones.frozen import load_frozen
from mmbench.backbones.resolve import Backbone
from mmbench.engine.choices import choose
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench.options import BackboneOptions
from mmbench.runtime import Runtime
from mmbench.specs import BackboneSpec

NAMES = ["ant", "bee", "cat", "dog", "eel"]
SIZES = {"train": 5, "val": 2, "test": 3}


def plan(task, data, method="coop", limit=None, recipe=None, **settings):
    settings = {f"task.{name}": value for name, value in settings.items()}
    return make_plan(Request([method], task, data, "tiny", settings=settings, limit=limit, recipe=recipe))


def picture(path, label=0, mode="RGB"):
    """A noisy picture whose colour depends on its label, and whose noise on the last three parts of its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    colour = np.random.default_rng(label).integers(40, 216, 3)
    noise = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode())).integers(-40, 40, (20, 24, 3))
    Image.fromarray((colour + noise).astype(np.uint8)).convert(mode).save(path)
    return path


def class_folders(root, names=NAMES, count=3, suffix="png"):
    for label, name in enumerate(names):
        for number in range(count):
            picture(root / name / f"{number}.{suffix}", label)
    return root


def image_folder(root, names=NAMES, sizes=SIZES):
    for split, count in sizes.items():
        class_folders(root / split, names, count)
    return root


def coop(root, record, names=NAMES, sizes=SIZES):
    """A dataset as CoOp lays it out, in `root / record.folder`. Its folders are not named as its classes are."""
    folder, rows = root / record.folder, {split: [] for split in sizes}
    if record.reader == "imagenet":
        wnids = [f"n{label:08d}" for label in range(len(names))]
        class_folders(folder / "images/train", wnids, sizes["train"], "JPEG")
        class_folders(folder / "images/val", wnids, sizes["test"], "JPEG")
        (folder / "classnames.txt").write_text("".join(f"{w} {name}\n" for w, name in zip(wnids, names, strict=True)))
        return folder
    for split, count in sizes.items():
        for label, name in enumerate(names):
            for number in range(count):
                file = (
                    f"{split}{label}{number}.jpg"
                    if record.reader == "aircraft"
                    else f"f{9 - label}/{split}{number}.jpg"
                )
                picture(folder / record.images / file, label)
                rows[split].append([file, label, name])
    if record.reader == "aircraft":
        (folder / "variants.txt").write_text("\n".join(names))
        for split, own in rows.items():
            (folder / f"images_variant_{split}.txt").write_text("".join(f"{file[:-4]} {n}\n" for file, _, n in own))
    else:
        write_json(folder / record.split_file, rows)
    return folder


def towers_of(reference, precision="fp32"):
    backbone = Backbone(str(reference), BackboneOptions(), registry.installed().all(BackboneSpec))
    runtime = Runtime(precision)
    loaded = load_frozen(backbone.main, runtime.dtype)
    return FrozenTowers(lambda name: loaded[name].eval(), runtime)


def method(name, towers, classes=5, epochs=4, **settings):
    torch.manual_seed(0)
    (choice,) = choose([name], "base-to-novel", registry.installed(), with_arms=False)
    context = ClassificationContext(towers.text.width, classes, epochs, 0, towers)
    return choice.spec.load()(choice.options(settings), context)
