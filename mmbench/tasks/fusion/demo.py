"""`demo-fusion`: the label is the colour on show at the one step where the cue and the beep are both on.

The cue and the beep are each on at several steps, and every sequence shows every colour. The label is drawn first
and independently of all three, so no single modality can tell anything about it.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.tasks.fusion.samples import Samples, read_samples
from mmbench.tasks.fusion.task import FusionTask
from mmbench.tasks.generated import generated_folder
from mmbench.tasks.splits import SPLITS

_COLOURS, _SHORTEST, _LONGEST, _JITTER = 4, 4, 6, 0.05


class DemoTask(FusionTask):
    def read(self, data: Path | None) -> Samples:
        sizes = [getattr(self.options, f"{split}_items") for split in SPLITS]
        folder = generated_folder(self.spec, partial(_generate, sizes), *sizes)
        return read_samples(self.spec, folder / "demo.npz", {})


def _generate(sizes: list[int], folder: Path) -> None:
    arrays: dict[str, Any] = {}
    for number, (split, size) in enumerate(zip(SPLITS, sizes, strict=True)):
        samples = [_sample(np.random.default_rng([number, row])) for row in range(size)]
        arrays |= {f"{split}/{name}": np.array([sample[name] for sample in samples]) for name in samples[0]}
    np.savez(folder / "demo.npz", **arrays)


def _sample(rng: np.random.Generator) -> dict[str, Any]:
    length, label = int(rng.integers(_SHORTEST, _LONGEST + 1)), rng.integers(_COLOURS)
    colours = rng.permutation(np.r_[np.arange(_COLOURS), rng.integers(_COLOURS, size=length - _COLOURS)])
    moment = rng.choice(np.flatnonzero(colours == label))
    # At every other step exactly one of the two is on, each about as often.
    cue = np.insert(rng.permutation(length - 1) % 2 == rng.integers(2), moment, True)
    beep = ~cue | (np.arange(length) == moment)
    sample: dict[str, Any] = {"labels": label, "lengths": length}
    # Every modality carries the same clock, as a hand's sine and cosine. Without it, attention takes far longer to
    # learn which steps belong together.
    hand = 2 * np.pi * np.arange(length)[:, None] / _LONGEST
    for name, symbols, count in (("text", cue, 2), ("audio", beep, 2), ("vision", colours, _COLOURS)):
        steps = np.hstack([np.eye(count)[symbols.astype(int)] - 0.5, np.sin(hand), np.cos(hand)])
        noisy = steps + rng.normal(0, _JITTER, steps.shape)
        sample[name] = np.pad(noisy, ((0, _LONGEST - length), (0, 0))).astype(np.float32)
    return sample
