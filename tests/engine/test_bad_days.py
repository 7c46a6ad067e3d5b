"""Kills, full disks, too little memory, and many writers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import mmbench
import quick
from mmbench.backbones.tiny import TinyImage
from mmbench.engine import training
from mmbench.storage.atomic import write_atomically
from mmbench.tasks.fusion.trial import FusionTrial

EIGHT_WRITERS = """
import multiprocessing, sys, mmbench

def write(seed):
    settings = {"method.tuning": "heads", "task.epochs": 1, "task.frames": 1}
    arguments = {"data": sys.argv[1], "backbone": "tiny", "seeds": [seed], "settings": settings}
    mmbench.evaluate(["gram", "zero-shot"], "retrieval", **arguments)

if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["torch._dynamo", "mmbench.engine.execute"])
    with multiprocessing.get_context("forkserver").Pool(8) as pool:
        pool.map(write, range(8), chunksize=1)
"""


def test_runs_that_are_killed_end_as_if_undisturbed():
    script = Path(__file__).parents[2] / "ci/soak_resume.py"
    done = subprocess.run([sys.executable, script, "5"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    blows = (
        "kill encoding",
        "kill training",
        "kill writing",
        "kill storing",
        "interrupt",
        "fill disk",
        "damage .resume",
    )
    assert all(each in done.stdout for each in blows), done.stdout


def test_a_training_goes_on_from_its_last_checkpoint_and_repeats_no_step(cli, monkeypatch, shared_cache):
    taken, step = [], training.Training._step

    def counted(self, parts):
        taken.append(self.position.steps)
        if len(taken) == 5:
            raise KeyboardInterrupt
        return step(self, parts)

    monkeypatch.setattr(training.Training, "_step", counted)
    command = f"eval --method lmf --seeds 0 --save-every 0 {quick.words('demo-fusion')}"
    cli(command, code=1)
    assert "going on from step 4 of 6" in cli(command).stderr and taken == [0, 1, 2, 3, 4, 4, 5]


def test_eight_processes_lose_nothing_in_one_database_and_cache(manifest, tmp_path):
    (script := tmp_path / "writers.py").write_text(EIGHT_WRITERS)
    subprocess.run([sys.executable, script, manifest], check=True, timeout=300)
    together = {row["method"]: row for row in mmbench.results()}
    assert together["gram"]["seeds"] == list(range(8)) and together["zero-shot"]["seeds"] == [0]
    settings = {"method.tuning": "heads", "task.epochs": 1, "task.frames": 1}
    (alone,) = mmbench.evaluate(
        "gram", "retrieval", data=manifest, backbone="tiny", seeds=range(8), settings=settings, force=True
    )
    assert quick.values(alone) == quick.values(together["gram"])


def test_out_of_memory_halves_the_pass_and_changes_no_score(manifest, monkeypatch, tmp_path, cli, rows):
    command, sizes, forward = (
        ("eval --method zero-shot --task retrieval --backbone tiny --force --data", manifest),
        [],
        TinyImage.forward,
    )
    (plenty,) = rows(*command)

    def cramped(self, values, lengths):
        sizes.append(len(values))
        if len(values) > room:
            raise torch.OutOfMemoryError
        return forward(self, values, lengths)

    monkeypatch.setattr(TinyImage, "forward", cramped)
    monkeypatch.setenv("MMBENCH_CACHE", str(tmp_path / "other"))
    room = 0
    assert "Out of memory" in cli(*command, code=1).stderr.splitlines()[-1]
    room, sizes[:] = 3, []
    assert rows(*command)[0]["metrics"] == plenty["metrics"]
    assert sizes[0] > 3 and sum(size > 3 for size in sizes) <= 5  # the smaller size is remembered


@pytest.mark.parametrize(("task", "method"), [("demo-fusion", "late-fusion"), ("demo-base-to-novel", "coop")])
def test_accumulation_takes_the_step_of_the_whole_batch(task, method, tmp_path, shared_cache):
    found = []
    for parts in (1, 3):
        settings = quick.settings(task)
        (row,) = mmbench.evaluate(method, task, seeds=[0], settings=settings, accumulate=parts, force=True)
        record = row["runs"][0]["training"]
        found.append((record, load_file(tmp_path / "results.db.weights" / record["weights"])))
    assert found[1][0]["loss"] == pytest.approx(found[0][0]["loss"], abs=1e-5)
    torch.testing.assert_close(found[1][1], found[0][1], atol=2e-5, rtol=0)
    assert task != "demo-fusion" or found[1][0]["activation_bytes"] < 0.6 * found[0][0]["activation_bytes"]


@pytest.mark.parametrize(("name", "value"), [("steps_per_epoch", 0), ("batches", lambda self, epoch: [])])
def test_a_run_with_no_training_step_stores_no_score(name, value, monkeypatch, cli, shared_cache):
    monkeypatch.setattr(FusionTrial, name, value)
    assert any(
        each in cli("eval --method lmf", quick.words("demo-fusion"), code=1).stderr
        for each in ("no training step", "0 of its")
    )
    assert mmbench.results() == []


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_creates_no_ties(precision, tmp_path):
    settings = {"backbone.precision": precision, "task.train_items": 2, "task.val_items": 2, "task.test_items": 40}
    (row,) = mmbench.evaluate("zero-shot", "demo-captions", settings=settings, predictions=tmp_path / "p")
    scores = np.load(next((tmp_path / "p").iterdir()))["scores"]
    rounded = torch.from_numpy(scores).bfloat16().float().numpy()
    assert row["diagnostics"]["t2i_ties"] == 0 and all(len(np.unique(line)) == 40 for line in scores)
    assert any(len(np.unique(line)) < 40 for line in rounded)  # so scores in half precision would have tied


def test_a_file_with_the_longest_name_is_written(tmp_path):
    write_atomically(path := tmp_path / ("\N{FILM FRAMES}" * 62 + ".json"), b"{}")
    assert [*tmp_path.iterdir()] == [path] and path.read_bytes() == b"{}"
