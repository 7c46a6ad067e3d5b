"""Small files in the layouts of the fusion datasets, and ways to look at what was read from them."""

import pickle

import numpy as np
import torch

from mmbench import FusionContext, FusionInputs, Stream
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench.ops import prefix_mask
from mmbench.tasks.fusion.columns import StoredColumn

SIZES = {"train": 12, "valid": 5, "test": 7}
WIDTHS = {"text": 6, "audio": 3, "vision": 4}


def plan(task, data, method="late-fusion", limit=None, backbone=None, **settings):
    settings = {f"task.{name}": value for name, value in settings.items()}
    return make_plan(Request([method], task, data, backbone, settings=settings, limit=limit))


def steps_of(task, sample, modality):
    """The valid steps of the sample with this id, as a method receives them."""
    column = StoredColumn(task, modality, torch.device("cpu"))
    stream = column.encode(column.load(np.flatnonzero(task.samples.ids == sample)), torch.zeros(1))
    return stream.values[stream.mask].numpy()


def label_of(task, sample):
    return task.samples.labels[task.samples.ids == sample][0]


def save_pickle(path, content, protocol=4):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def length(row, modality, aligned):
    return 2 + (row + (0 if aligned else len(modality))) % 4


def multibench(aligned=True):
    """Zeros in front, and ids that are triples of bytes. Two samples share each video."""
    rng, content = np.random.default_rng(0), {}
    for split, size in SIZES.items():
        content[split] = arrays = {"labels": rng.integers(-6, 7, (size, 1, 1)) / 2}
        arrays["id"] = np.array([[f"{split}{row // 2}", row, row + 1.5] for row in range(size)], dtype="S")
        for index, (name, width) in enumerate(WIDTHS.items()):
            arrays[name] = rng.normal(size=(size, 6 if aligned else 6 + index, width))
            for row in range(size):
                arrays[name][row, : -length(row, name, aligned)] = 0
    return content


def mmsa(aligned=True):
    """Padding at the back, which for text is not zero. A text has one token a word, between two special ones."""
    rng, content = np.random.default_rng(0), {}
    for split, size in SIZES.items():
        tokens = np.array([3 + row % 4 for row in range(size)])
        mask = np.arange(6) < tokens[:, None]
        content[split] = arrays = {
            "text": rng.normal(size=(size, 6, 6)).astype(np.float32),
            "text_bert": np.stack([mask * 5, mask, 0 * mask], axis=1).astype(float),
            "raw_text": np.array([" ".join(rng.choice(["good", "bad"], count - 2)) for count in tokens]),
            "id": [f"{split}{row // 2}$_${row}" for row in range(size)],
            "regression_labels": rng.integers(-6, 7, size) / 2,
            "annotations": ["Neutral"] * size,
            "classification_labels": np.ones(size),
        }
        for name in ("audio", "vision"):
            lengths = tokens if aligned else [length(row, name, aligned) for row in range(size)]
            steps = np.arange(6 if aligned else 9) < np.array(lengths)[:, None]
            arrays[name] = rng.normal(size=(*steps.shape, WIDTHS[name])) * steps[..., None]
            arrays |= {} if aligned else {f"{name}_lengths": lengths}
    return content


def misa(videos=range(6)):
    rng, samples = np.random.default_rng(0), []
    for video in videos:
        for number in range(3):
            words = [*rng.choice(["good", "bad"], 1 + number).tolist(), "splendid"]
            streams = np.arange(len(words)), rng.normal(size=(len(words), 4)), rng.normal(size=(len(words), 3)), words
            samples.append((streams, np.array([[1.0 if words[0] == "good" else -1.0]]), f"video{video}[{number}]"))
    return samples


def own_arrays(sizes=SIZES):
    """Two aligned sequences with lengths. The class is the sign of the first audio value."""
    rng, arrays = np.random.default_rng(0), {}
    for split, size in sizes.items():
        lengths = rng.integers(1, 6, size)
        mask = np.arange(5) < lengths[:, None]
        audio, motion = (rng.normal(size=(size, 5, width)).astype(np.float32) * mask[..., None] for width in (3, 2))
        own = {"audio": audio, "motion": motion, "lengths": lengths, "labels": (audio[:, 0, 0] > 0).astype(int)}
        arrays |= {f"{split}/{name}": array for name, array in own.items()}
        arrays[f"{split}/ids"] = np.array([f"{split}-{row}" for row in range(size)])
    return arrays


def save_npz(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)
    return path


def context(shapes, aligned=True, per_step=False, steps=6, target="regression", outputs=2):
    return FusionContext(shapes, dict.fromkeys(shapes, steps), aligned, target, outputs, per_step, seed=0)


def inputs(context, lengths, seed=0):
    """Random streams with these lengths for each modality, padded with zeros to the longest."""
    generator, longest, streams = torch.manual_seed(seed), max(map(max, lengths)), {}
    for (name, shape), own in zip(context.shapes.items(), lengths, strict=False):
        mask = prefix_mask(torch.tensor(own), longest if context.aligned else max(1, *own))
        values = torch.randn(*mask.shape, *shape, generator=generator)
        streams[name] = Stream(values, mask, 7919 * torch.arange(len(own))).zero_padded()
    return FusionInputs(streams, (len(lengths[0]), *([longest] if context.per_step else [])))
