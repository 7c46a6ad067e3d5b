"""Fusion from the command line to the tables."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import builders
import fusion_builders as build
import mmbench
from mmbench import MMBenchError, UsageError

SMALL = "--set task.train_items=40 --set task.val_items=10 --set task.test_items=12 --set task.epochs=1"


@pytest.fixture
def mosi(tmp_path):
    return build.save_pickle(tmp_path / "mosi/mosi_data.pkl", build.multibench())


def test_one_layer_soon_learns_the_demo(shared_cache):
    settings = {"task.noise": "off", "task.epochs": 5, "method.layers": 1}
    (row,) = mmbench.evaluate("gramformer", "demo-fusion", seeds=[0], settings=settings)
    assert row["metrics"]["accuracy"]["mean"] > 60  # chance is 25


@pytest.mark.slow
def test_the_demo_needs_all_three_modalities():
    quick = {"task.noise": "off", "task.epochs": 12}
    gramformer, shuffled = mmbench.evaluate(
        ["gramformer", "gramformer:shuffled-context"], "demo-fusion", seeds=[0], settings=quick
    )
    (mult,) = mmbench.evaluate(
        "mult", "demo-fusion", seeds=[0], settings=quick | {"method.layers": 2, "method.width": 32}
    )
    alone = mmbench.evaluate("unimodal", "demo-fusion", seeds=[0], settings=quick | {"method.hidden": 32})
    assert min(row["metrics"]["accuracy"]["mean"] for row in (gramformer, mult)) > 85
    assert [row["method"] for row in alone] == ["unimodal:audio", "unimodal:text", "unimodal:vision"]
    assert all(row["metrics"]["accuracy"]["mean"] == pytest.approx(25, abs=6) for row in alone)
    assert shuffled["runs"][0]["training"] == gramformer["runs"][0]["training"] and gramformer["synthetic"]
    assert 0 < gramformer["diagnostics"]["attention_entropy"] < 1


def test_ablate_runs_every_arm_under_one_protocol(rows, cli):
    found = rows("ablate --method gramformer --task demo-fusion --seeds 0 --set method.layers=1", SMALL)
    arms = ["", ":beta0", ":volume-only", ":base-only", ":no-gate", ":concat", ":shuffled-context"]
    assert [row["method"] for row in found] == [f"gramformer{arm}" for arm in arms]
    assert (
        len({row["protocol"] for row in found}) == 1
        and len({row["runs"][0]["training"]["loss"][0] for row in found}) == 6
    )
    assert [found[index]["diagnostics"]["volume_share"] for index in (1, 2)] == [0, 1]
    for form in ("table", "markdown", "latex"):
        text = cli("leaderboard --format", form).stdout
        assert "architecture settings not published" in text and "without vision" in text and "peak memory" in text


def test_unimodal_has_an_arm_for_each_modality_and_reads_only_that(rows, cli, mosi):
    common = "--task mosi --seeds 0 --set task.epochs=1 --set method.hidden=4 --data", mosi
    (row,) = rows("eval --method unimodal:Audio", *common)
    score = row["metrics"]["acc2_non0"]["mean"]
    assert row["conditions"]["modalities"] == ["audio"] and row["robustness"]["curves"]["text"] == [score] * 10
    every = rows("ablate --method unimodal", *common)
    assert every[0] == row and [each["cost"]["parameters"] for each in every] == [133, 169, 145]
    assert "Did you mean 'unimodal:vision'" in cli("eval --method unimodal:visual", *common, code=2).stderr
    assert (
        "at least 2 modalities"
        in cli("eval --method mult --task mosi --set task.modalities=text --data", mosi, code=2).stderr
    )


def test_the_constant_is_the_training_median_and_its_correlation_is_undefined(rows, cli, mosi):
    (row,) = rows("eval --method constant --task mosi --seeds 0,1,2,3,4 --data", mosi)
    train, test = (build.multibench()[split]["labels"] for split in ("train", "test"))
    assert row["metrics"]["mae"]["mean"] == pytest.approx(np.abs(test - np.median(train)).mean())
    assert row["seeds"] == [0] and row["metrics"]["corr"] == {
        "mean": None,
        "std": None,
        "ci": [None, None],
        "values": [None],
    }
    assert json.loads(cli("leaderboard --format json").stdout) == [row]
    assert "undefined" in cli("leaderboard").stdout and ",corr,,,," in cli("leaderboard --format csv").stdout


class Drifts(mmbench.FusionMethod):
    """Predicts the number of epochs so far."""

    def __init__(self, options, context):
        super().__init__(options, context)
        self.unused = torch.nn.Parameter(torch.zeros(1))
        self.register_buffer("epochs", torch.zeros(1))

    def fuse(self, streams):
        return self.epochs + 0 * self.unused * streams["text"].values[:, 0, :1]

    def after_epoch(self, epoch):
        self.epochs += 1


def test_training_stops_8_epochs_after_the_lowest_validation_loss_and_keeps_that_epoch(tmp_path):
    content = build.multibench()
    content["valid"]["labels"][:], content["test"]["labels"][:] = 2, 3
    (row,) = mmbench.evaluate(Drifts, "mosi", data=build.save_pickle(tmp_path / "file.pkl", content), seeds=[0])
    training = row["runs"][0]["training"]
    assert training["validation"] == [-abs(epoch - 2) for epoch in range(11)] and training["selected_epoch"] == 2
    assert row["metrics"]["mae"]["mean"] == 1 and row["cost"]["epochs"] == training["steps"] == 10


def test_lmfs_factors_train(tmp_path, mosi):
    def factors(epochs):
        settings = {"task.epochs": epochs, "task.select": "last", "task.noise": "off", "method.weight_decay": 0}
        (row,) = mmbench.evaluate("lmf", "mosi", data=mosi, seeds=[0], settings=settings)
        kept = safetensors.torch.load_file(tmp_path / "results.db.weights" / row["runs"][0]["training"]["weights"])
        return [kept[f"method.factors.{index}"] for index in range(3)]

    assert all((later - first).abs().mean() > 1e-4 for first, later in zip(factors(1), factors(3), strict=True))


def test_lower_errors_come_first_and_small_ones_keep_their_digits(tmp_path, cli):
    arrays = build.own_arrays({"train": 64, "valid": 16, "test": 16})
    arrays |= {f"{split}/labels": 1e-3 * arrays[f"{split}/audio"][:, 0, 0] for split in build.SIZES}
    data = build.save_npz(tmp_path / "own.npz", arrays)
    cli("eval --method constant --method early-fusion --task fusion --seeds 0,1 --set task.epochs=6 --data", data)
    found = json.loads(cli("leaderboard --format json").stdout)
    assert [row["method"] for row in found] == ["early-fusion", "constant"] and not found[0]["higher_is_better"]
    assert f"{found[0]['metrics']['mse']['mean']:.2e} ±" in cli("leaderboard").stdout


def test_a_limit_scores_the_same_samples_alike(mosi):
    settings = {"task.epochs": 1, "method.layers": 1}
    whole, part = (build.plan("mosi", mosi, limit=limit).protocol for limit in (None, 3))
    assert part.partial and not whole.partial and part.examples["samples"].ids == whole.examples["samples"].ids[:3]
    first, again = (
        mmbench.evaluate("gramformer", "mosi", data=mosi, seeds=[1], settings=settings, force=True) for _ in "ab"
    )
    assert first[0]["metrics"] == again[0]["metrics"]


def test_two_processes_train_and_score_as_one_does(mosi, tmp_path):
    command = "eval --method late-fusion --task mosi --seeds 0 --json --set method.hidden=8 --set task.epochs=3"
    found = []
    for processes in (1, 2):
        more = (
            "--set",
            "task.batch_size=5",
            "--data",
            mosi,
            "--processes",
            processes,
            "--db",
            tmp_path / f"{processes}.db",
        )
        result = builders.mmbench_process(*command.split(), *more, "--set", "task.select=last")
        assert result.returncode == 0, result.stderr
        found.append(json.loads(result.stdout)[0])
    assert found[1]["runs"][0]["hardware"]["processes"] == 2
    assert found[1]["runs"][0]["training"]["loss"] == pytest.approx(found[0]["runs"][0]["training"]["loss"], abs=1e-5)
    for name, metric in found[0]["metrics"].items():
        assert found[1]["metrics"][name]["mean"] == pytest.approx(metric["mean"], abs=1e-4)


def test_a_finished_command_imports_no_torch(mosi, monkeypatch):
    mmbench.evaluate("constant", "mosi", data=mosi)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = builders.mmbench_process("eval", "--method", "constant", "--task", "mosi", "--data", mosi)
    assert (
        "already in" in result.stderr
        and "numpy" in result.stderr
        and not re.search(r"\| +(torch|h5py)$", result.stderr, re.M)
    )


def test_wrong_outputs_stop_the_run(mosi):
    class Flat(Drifts):
        def fuse(self, streams):
            return super().fuse(streams)[:, 0]

    class Broken(Drifts):
        def fuse(self, streams):
            return super().fuse(streams) / 0

    for method, message in ((Flat, r"shape \(5, 1\), but gave \(5,\)"), (Broken, "not finite")):
        with pytest.raises(MMBenchError, match=message):
            mmbench.evaluate(method, "mosi", data=mosi)
    with pytest.raises(UsageError, match=r"method\.query=smell must be one of: audio, text, vision"):
        mmbench.evaluate("gramformer", "mosi", data=mosi, settings={"method.query": "smell"})


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    for page in ("fusion-data", "fusion", "gramformer"):
        for code in re.findall(
            r"```python\n(.*?)```", (Path(__file__).parents[2] / f"docs/{page}.md").read_text(), re.S
        ):
            exec(code, scope)
    assert scope["rows"][0]["metrics"]["accuracy"]["mean"] > 80 and scope["output"].shape == (8, 20, 40)
