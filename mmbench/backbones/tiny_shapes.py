"""`tiny-shapes`: `tiny`, pre-trained here on generated pictures and captions.

Recognising a class from its name alone takes a backbone that has met the words. This one needs no download: it is
trained on first use, in seconds, and kept in the cache.
"""

import itertools
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from mmbench.backbones.catalogue import TINY_SHAPES
from mmbench.backbones.tiny import TinyImage, TinyText
from mmbench.backbones.towers import Tower
from mmbench.console import progress
from mmbench.media.scenes import COLOURS, SHAPES, draw_shape
from mmbench.runtime import one_torch_thread
from mmbench.storage.hashing import build_checked_folder
from mmbench.storage.locations import cache_folder

_CAPTIONS = ("a photo of a {}.", "a {}.", "a picture of one {}.", "the {} on a grey ground.")
_PICTURES_EACH, _STEPS, _BATCH = 80, 500, 64


def load_tiny_shapes(folder: None, dtype: torch.dtype) -> dict[str, Tower]:
    text, image = TinyText(), TinyImage()
    towers = nn.ModuleDict({"text": text, "image": image})

    def pretrain(draft: Path) -> None:
        with torch.enable_grad(), torch.autocast("cpu", enabled=False), one_torch_thread():
            _train(text, image)
        save_file(towers.state_dict(), draft / "model.safetensors")

    kept = build_checked_folder(cache_folder("datasets") / f"{TINY_SHAPES.name}-v{TINY_SHAPES.version}", pretrain)
    towers.load_state_dict(load_file(kept / "model.safetensors"))
    return {"text": text, "image": image}


def _train(text: TinyText, image: TinyImage) -> None:
    rng, things = np.random.default_rng(0), list(itertools.product(COLOURS, SHAPES))
    labels = torch.arange(len(things)).repeat(_PICTURES_EACH)
    pixels = torch.from_numpy(
        np.stack([draw_shape(colour, shape, "plain", rng) for colour, shape in things * _PICTURES_EACH])
    )
    captions = [[text.prepare(caption.format(" ".join(thing))) for thing in things] for caption in _CAPTIONS]
    optimizer = torch.optim.AdamW([*text.parameters(), *image.parameters()], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=_STEPS)
    with progress("Pre-training tiny-shapes", _STEPS) as advance:
        for step in range(_STEPS):
            rows, parts = torch.from_numpy(rng.integers(len(labels), size=_BATCH)), captions[step % len(captions)]
            texts = text(text.collate(parts), torch.tensor([part.length for part in parts]))[0]
            logits = text.logit_scale * normalize(image(pixels[rows], rows)[0]) @ normalize(texts).T
            cross_entropy(logits, labels[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            advance(1)
