"""Three seeds of coop from a cold cache, beside the usual loop that encodes the images at every step and every test.

    python ci/bench_coop.py EUROSAT_FOLDER

mmbench's time is a whole command, measured. The usual loop's is EXTRAPOLATED from ten steps and 100 test images. Both
use SigLIP in the same precision, the same prompts and the same budget.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import cast

import torch
from torch.nn.functional import cross_entropy, normalize

from measuring import verdict
from mmbench import FrozenTowers, TextPrompt
from mmbench.backbones.frozen import load_frozen
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench.media.image import read_image, resized_crop
from mmbench.runtime import Runtime
from mmbench.tasks.base_to_novel.collection import Picture
from mmbench.tasks.base_to_novel.task import FewShotTask

SEEDS, TIMED_STEPS, TIMED_IMAGES = 3, 10, 100


def ours(data: str, scratch: str) -> tuple[float, int]:
    """The command's seconds, and the steps of one seed."""
    command = [
        sys.executable,
        "-m",
        "mmbench",
        "eval",
        "--method",
        "coop",
        "--task",
        "eurosat",
        "--json",
        "--data",
        data,
    ]
    started = time.perf_counter()
    (row,) = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=scratch).stdout)
    return time.perf_counter() - started, row["runs"][0]["training"]["steps"]


def usual(data: str) -> tuple[float, float, int]:
    """The seconds of a step and of a test image, and how many test images there are. Decoding is left out."""
    plan, runtime, rng = make_plan(Request(["coop"], "eurosat", data)), Runtime("auto"), random.Random(0)
    task = cast(FewShotTask, plan.task)
    loaded = load_frozen(plan.backbone.main, runtime.dtype)
    towers = FrozenTowers(lambda name: loaded[name].to(runtime.device).eval(), runtime)
    prompt, tower = TextPrompt(towers, "a photo of a").to(runtime.device), towers.image
    optimizer = torch.optim.SGD(prompt.parameters(), 0.002, momentum=0.9)

    def pixels(pictures: list[Picture]) -> torch.Tensor:
        crops = [resized_crop(read_image(picture.path), tower.size, rng) for picture in pictures]
        return tower.collate([tower.prepare(crop) for crop in crops]).to(runtime.device)

    def encoded(values: torch.Tensor) -> torch.Tensor:
        # In the passes that suit the device best, as mmbench does.
        with torch.no_grad(), runtime.autocast():
            return normalize(
                torch.cat([tower(some, None)[0] for some in values.split(tower.batch_size(runtime.device))]).float()
            )

    shots, seconds = list(task.shots(0)[0].pictures), []
    for _ in range(1 + TIMED_STEPS):
        batch = rng.sample(shots, min(len(shots), task.options.batch_size))
        values, labels = pixels(batch), torch.tensor([picture.label for picture in batch], device=runtime.device)
        started = time.perf_counter()
        loss = cross_entropy(towers.scale * encoded(values) @ prompt(task.train.names).T, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        seconds.append(time.perf_counter() - started)
    values = pixels(list(task.tests["base"].pictures[:TIMED_IMAGES]))
    started = time.perf_counter()
    encoded(values).sum().item()
    return statistics.median(seconds[1:]), (time.perf_counter() - started) / len(values), plan.protocol.n


def main(data: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(MMBENCH_CACHE=scratch, MMBENCH_DB=f"{scratch}/results.db")
        seconds, steps = ours(data, scratch)
        step, image, images = usual(data)
    extrapolated = SEEDS * (steps * step + images * image)
    print(f"mmbench, cold: {seconds:.0f} s for {SEEDS} seeds of {steps} steps and {images:,} test images")
    print(
        f"The usual loop: {step:.2f} s a step and {1e3 * image:.0f} ms a test image; EXTRAPOLATED, {extrapolated:.0f} s"
    )
    return verdict(f"at least 4x faster ({extrapolated / seconds:.1f}x)", extrapolated >= 4 * seconds)


if __name__ == "__main__":
    sys.exit(not main(str(Path(sys.argv[1]).resolve())) if len(sys.argv) == 2 else __doc__)
