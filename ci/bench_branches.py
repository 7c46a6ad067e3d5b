"""A training step with five branches beside one with one branch, on the same pictures and five kinds of caption.

python ci/bench_branches.py [CASE...]

A step is what the engine's loop does: loading, both towers, the loss, its gradient and AdamW. The sides take turns.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from PIL import Image

from measuring import first_batch, verdict
from mmbench.engine.method import TowerParameters
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench.runtime import Runtime

WORDS = (12, 55, 5, 6, 8)  # a caption's length by kind, much as `mmbench caption` writes them
# The backbone, its settings, the batch size and the timed steps. ViT-B/16 is the paper's model.
CASES: dict[str, tuple[str, dict[str, Any], int, int]] = {
    "vit-b16": ("", {"backbone.pretrained": False}, 8, 5),
    "siglip-full": ("siglip", {"method.tuning": "full"}, 8, 3),
    "siglip-heads": ("siglip", {}, 128, 15),
    "tiny": ("tiny", {}, 128, 15),
}
SIDES = {
    "one branch": ("holistic:o2m", "class-tokens"),
    "class tokens": ("holistic", "class-tokens"),
    "parallel MLPs": ("holistic", "mlp"),
}


def write_data(folder: Path, count: int) -> Path:
    rng, rows = np.random.default_rng(0), []
    for number, split in enumerate(["train"] * count + ["val", "val", "test"]):
        Image.fromarray(rng.integers(256, size=(224, 224, 3), dtype=np.uint8)).save(folder / f"{number}.jpg")
        captions = [" ".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), length)) for length in WORDS]
        rows.append(json.dumps({"image": f"{number}.jpg", "split": split, "caption": captions}))
    (folder / "manifest.jsonl").write_text("\n".join(rows))
    return folder / "manifest.jsonl"


def write_vit_b16(folder: Path) -> Path:
    """CLIP's architecture and preprocessing. The vocabulary has single letters, in a table of the real size."""
    words = [*(f"{letter}</w>" for letter in "abcdefghijklmnopqrstuvwxyz"), "<|startoftext|>", "<|endoftext|>"]
    transformers.CLIPTokenizer(vocab={word: index for index, word in enumerate(words)}, merges=[]).save_pretrained(
        folder
    )
    markers = {"bos_token_id": 26, "eos_token_id": 27}
    transformers.CLIPConfig(text_config=markers, vision_config={"patch_size": 16}).save_pretrained(folder)
    transformers.CLIPImageProcessorPil().save_pretrained(folder)
    return folder


def stepper(method: str, data: Path, backbone: str | Path, settings: dict[str, Any]) -> Callable[[], float]:
    plan = make_plan(Request([method], "retrieval", data, backbone, settings=settings))
    (job,), runtime = plan.jobs, Runtime("auto", small_model=backbone == "tiny")
    session = plan.task.session(runtime, plan.backbone, [(job.conditions, job.options.needs())])
    trial = session.trial(job.spec.load(), job.options, job.conditions, 0)
    trial.model.to(runtime.device).train()
    optimizer, _ = trial.method.optimizer(TowerParameters(trial.towers), 1000)

    def step() -> float:
        started = time.perf_counter()
        with runtime.autocast():
            loss = trial.model(first_batch(trial))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for a GPU
        return time.perf_counter() - started

    return step


def compare(case: str, scratch: Path) -> bool:
    name, settings, size, repeats = CASES[case]
    (folder := scratch / case).mkdir()
    data, backbone = write_data(folder, size), name or write_vit_b16(folder / "model")
    steps = {
        side: stepper(
            method, data, backbone, settings | {"method.encoder": encoder, "task.batch_size": size, "task.views": 1}
        )
        for side, (method, encoder) in SIDES.items()
    }
    rounds = [{side: step() for side, step in steps.items()} for _ in range(repeats + 1)][1:]
    seconds = {side: statistics.median(each[side] for each in rounds) for side in steps}
    ratios = {side: each / seconds["one branch"] for side, each in seconds.items()}
    print(
        f"{case}, batch {size}: " + "; ".join(f"{side} {seconds[side]:.3f} s ({ratios[side]:.2f}x)" for side in steps)
    )
    return verdict("five class tokens cost at most 1.15x", ratios["class tokens"] <= 1.15)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ.update(MMBENCH_CACHE=temporary, MMBENCH_DB=f"{temporary}/results.db")
        met = [compare(case, Path(temporary)) for case in sys.argv[1:] or CASES]
    sys.exit(not all(met))
