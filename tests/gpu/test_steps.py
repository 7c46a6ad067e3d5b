"""Every method and arm trains and is tested on the device, and no training step makes the host wait."""

import contextlib
import os

import numpy as np
import pytest
import torch

import mmbench
import quick
from mmbench import registry
from mmbench.engine.training import Training

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("shared_cache")]
DEMOS = {registry.installed().task(task).family: task for task in quick.FAMILIES}
SPECS = registry.installed().all(mmbench.MethodSpec)


@contextlib.contextmanager
def cuda_forbidding_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def forbidding_waits(gpu):
    if gpu.type == "cuda":
        return cuda_forbidding_waits
    import pretend_gpu

    return pretend_gpu.forbidding_waits


@pytest.fixture(autouse=True)
def watched(monkeypatch, forbidding_waits):
    """The steps that were watched. The first may wait, since it makes what later ones reuse."""
    steps, step = [], Training._step

    def watched_step(self, parts):
        steps.append(self.position.steps)
        with forbidding_waits() if self.position.steps else contextlib.nullcontext():
            return step(self, parts)

    monkeypatch.setattr(Training, "_step", watched_step)
    # Batches are then loaded between the steps. A thread of their own would hide which of the two had waited.
    monkeypatch.setattr("mmbench.runtime.prefetch", lambda load, batches, **_: map(load, batches))
    monkeypatch.setattr(Training, "_load", forbidding_waits()(Training._load))
    return steps


def ran_on(gpu, rows):
    runs = [run for row in rows for run in row["runs"]]
    precisions = {"bf16", "fp16"} if gpu.type == "cuda" else {"fp32"}
    return bool(runs) and all(run["hardware"]["device"] != "cpu" and run["precision"] in precisions for run in runs)


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.diag().requires_grad_().trace().backward(),
        lambda x: torch.tensor([1.0, 2.0], device=x.device),
    ],
)
def test_a_wait_is_noticed(wait, gpu, forbidding_waits):
    values = torch.ones(3, device=gpu)
    with pytest.raises(RuntimeError, match=r"synchroniz|waits"), forbidding_waits():
        wait(values)


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: f"{spec.family}-{spec.name}")
def test_every_method_and_arm(spec, gpu, watched, box_models):
    task = "demo-captions" if spec.name == "holistic" else DEMOS[spec.family]
    settings, backbone = quick.settings(task, task_epochs=1), None
    if spec.name in ("owlvit", "crop-rank"):
        settings["backbone.detector"] = str(box_models["owlvit"])
    if spec.family == "base-to-novel":
        settings["task.batch_size"] = 4
    rows = mmbench.ablate(spec.name, task, seeds=[0], settings=settings, backbone=backbone)
    assert ran_on(gpu, rows) and any(watched) == hasattr(spec.options(), "clip_norm")


@pytest.mark.parametrize("tuning", ["heads", "lora", "full"])
@pytest.mark.parametrize("model", ["siglip", "clip", "clap"])
def test_pretrained_towers(model, tuning, gpu, watched, models, manifest):
    settings = {"task.epochs": 1, "task.batch_size": 8, "task.frames": 2, "method.tuning": tuning}
    settings |= {"task.modalities": "audio"} if model == "clap" else {"backbone.audio": str(models["whisper"])}
    rows = mmbench.evaluate("gram", "retrieval", data=manifest, backbone=models[model], seeds=[0], settings=settings)
    assert ran_on(gpu, rows) and any(watched)


def test_decoders_in_processes_give_the_features_of_threads(gpu, models, manifest, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    found = []
    for passes in (0, 1000):
        monkeypatch.setattr("mmbench.backbones.decoders._BURST_PASSES", passes)
        monkeypatch.setenv("MMBENCH_CACHE", str(tmp_path / str(passes)))
        found += mmbench.evaluate("zero-shot", "retrieval", data=manifest, backbone=models["siglip"], force=True)
    assert ran_on(gpu, found) and all(found[0][key] == found[1][key] for key in ("metrics", "diagnostics"))


@pytest.mark.parametrize("tuning", ["heads", "full"])
def test_fusion_of_raw_text_and_pictures_with_its_robustness(tuning, gpu, watched, models, tmp_path):
    rng = np.random.default_rng(0)
    arrays = {"camera": rng.integers(256, size=(30, 2, 1, 8, 8), dtype=np.uint8), "labels": np.arange(30) % 2}
    arrays["split"] = np.array(["train", "train", "train", "valid", "test"] * 6)
    np.savez(tmp_path / "own.npz", text=[f"a red thing {'again ' * (n % 3)}" for n in range(30)], **arrays)
    settings = {"task.epochs": 1, "task.batch_size": 8, "method.tuning": tuning, "method.hidden": 8}
    arguments = {"data": tmp_path / "own.npz", "backbone": models["bert"], "seeds": [0], "settings": settings}
    assert ran_on(gpu, mmbench.evaluate("late-fusion", "fusion", **arguments)) and any(watched)
