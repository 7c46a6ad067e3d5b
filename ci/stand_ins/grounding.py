"""MDETR's files of the three RefCOCO sets, which share COCO's pictures, and a user's own."""

from pathlib import Path

from mmbench import TaskSpec
from mmbench.tasks.grounding.catalogue import DATASETS
from stand_ins.noise import SIDE, Noise, put_json

_SENTENCES_A_PICTURE = 7  # as in RefCOCO, where they name two or three objects


def write(spec: TaskSpec, folder: Path, noise: Noise) -> None:
    published = DATASETS.get(spec.name)
    sizes = published.sentences if published else {"train": 100_000, "val": 5000, "test": 10_000}
    # Each set has its own range of COCO's ids, so that none tests on what another trains on.
    first = 100_000 * [*DATASETS, "grounding"].index(spec.name)
    for split, size in sizes.items():
        images, boxes = [], []
        for row in range(noise.count(size, _SENTENCES_A_PICTURE * (6 if split == "train" else 2))):
            place = row % _SENTENCES_A_PICTURE
            first += not place
            file = f"COCO_train2014_{first:012d}.jpg"
            if not place:
                noise.picture(folder / "train2014" / file)
            images.append({"id": row, "file_name": file, "width": SIDE, "height": SIDE, "caption": noise.sentence(4)})
            boxes.append({"id": row, "image_id": row, "bbox": [16 * (place % 3), 8 + first % 16, 24, 32]})
        name = f"finetune_{spec.name}_{split}.json" if published else f"{split}.json"
        put_json(folder / name, {"images": images, "annotations": boxes})
