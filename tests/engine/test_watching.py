"""Logs, development runs, files of options, and `mmbench runs`."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mmbench
import quick
from mmbench.engine.origin import Kept
from mmbench.engine.provenance import git_state
from mmbench.engine.weights import load
from mmbench.leaderboard.store import Store
from mmbench_baselines.tensor_fusion import Lmf

pytestmark = pytest.mark.usefixtures("shared_cache")
FUSION = quick.words("demo-fusion")


def log_of(row, tmp_path):
    text = (tmp_path / "results.db.logs" / row["runs"][0]["training"]["log"]).read_text()
    return [json.loads(line) for line in text.splitlines()]


def test_the_log_has_every_step_and_tensorboard_the_same(rows, tmp_path):
    (row,) = rows("eval --method gram --seeds 0 --log-with tensorboard", quick.words("demo-retrieval"))
    log, training = log_of(row, tmp_path), row["runs"][0]["training"]
    steps = [line for line in log if "loss" in line]
    assert [line["step"] for line in steps] == [1, 2, 3, 4]
    assert all(line[key] > 0 for line in steps for key in ("lr", "gradient_norm", "examples_per_second", "temperature"))
    assert (steps[2]["contrastive"] + steps[3]["loss"]) / 2 == pytest.approx(training["loss"][1])
    assert [line["validation"] for line in log if "validation" in line] == training["validation"]
    events = EventAccumulator(str(next((tmp_path / "results.db.logs").rglob("events.*")).parent)).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx([line["loss"] for line in steps])


@pytest.mark.parametrize("task", quick.FAMILIES)
def test_a_development_run_stops_early_and_leaves_the_test_set_alone(task, rows, tmp_path):
    command = f"eval --method {quick.METHODS[task]} --seeds 0,1 {quick.words(task)}"
    (short,) = rows(command, "--max-steps 1")
    (tested,) = rows(command, "--max-steps 1 --split test --seeds 0")
    assert short["runs"][0]["training"]["steps"] == 1 and short["setting"]["split"] == "val"
    assert short["development"] and not short["ranked"] and short["rank"] is None
    ids = {
        protocol.key: {name for own in protocol.examples.values() for name in own.ids}
        for protocol in Store(tmp_path / "results.db").protocols()
    }
    assert ids[short["protocol"]] and not ids[short["protocol"]] & ids[tested["protocol"]]


def test_the_validation_split_scores_what_selection_saw(rows):
    (row,) = rows("eval --method lmf --seeds 0 --split val", FUSION)
    assert row["metrics"]["accuracy"]["mean"] == pytest.approx(row["runs"][0]["training"]["validation"][-1])


@pytest.mark.parametrize("what", ["loss", "gradient"])
def test_a_diverged_step_names_its_batch_and_keeps_the_last_good_weights(what, cli, monkeypatch, tmp_path):
    calls, loss = [], Lmf.loss

    def spoiled(self, batch):
        calls.append(len(batch.targets))
        value = loss(self, batch)
        return value if len(calls) != 5 else value * torch.nan if what == "loss" else (0 * value).sqrt()

    monkeypatch.setattr(Lmf, "loss", spoiled)
    error = cli("eval --method lmf --seeds 0", FUSION, code=1).stderr
    assert f"the {what} was not finite in epoch 2, at step 5" in error and mmbench.results() == []
    assert error.partition("that batch: ")[2].splitlines()[0].count("train") == 8
    (path,) = (tmp_path / "results.db.weights").iterdir()
    assert str(path) in error and Kept.read(path).origin.method == "lmf"
    assert all(each.isfinite().all() for each in load(path)[0].values())


def test_a_fault_in_a_method_is_placed_and_debug_shows_its_traceback(cli, monkeypatch):
    monkeypatch.setattr(Lmf, "fuse", lambda *_: 1 / 0)
    brief, full = (cli("eval --method lmf", FUSION, flag, code=1).stderr for flag in ("", "--debug"))
    assert "ZeroDivisionError" in brief and Path(__file__).name in brief and "Traceback" not in brief
    assert "Traceback" in full and "Traceback" in cli("--debug eval --method lmv", FUSION, code=2).stderr


@pytest.mark.parametrize(("task", "method"), [*quick.METHODS.items()])
def test_a_runs_resolved_options_name_the_same_run(task, method, cli, rows, tmp_path):
    (row,) = rows(f"eval --method {method} --seeds 7", quick.words(task, task_epochs=1, method_lr=0.0015))
    (path := tmp_path / "run.toml").write_text(cli("runs show --toml", row["entry"][:8]).stdout)
    assert tomllib.loads(path.read_text())["method"].keys() == {"name", *row["options"]}
    assert "Every run is already" in cli("eval --options", path).stderr


def test_the_command_line_comes_before_the_file(rows, cli, tmp_path):
    (path := tmp_path / "o.toml").write_text(
        "seeds = [5]\nmethod.rank = 2\n[task]\nepochs = 9\n", "utf-8-sig", newline="\r\n"
    )
    (row,) = rows("eval --method lmf", FUSION, "--options", path)
    assert (row["seeds"], row["options"]["rank"], row["budget"]["epochs"]) == ([5], 2, 2)
    path.write_text("[methods]\nrank = 2")
    assert "Did you mean 'options.method'" in cli("eval --method lmf", FUSION, "--options", path, code=2).stderr


def test_runs_are_listed_tagged_shown_and_removed(cli, rows, tmp_path):
    (plain,), (low,) = (rows("eval --method lmf --seeds 0,1", FUSION, more) for more in ("", "--set method.rank=2"))
    cli("runs tag", low["entry"][:8], "thin")
    assert [(row["entry"], row["tags"]) for row in rows("runs list")] == [
        (plain["entry"], []),
        (low["entry"], ["thin"]),
    ]
    assert rows("compare thin lmf --task demo-fusion")["differs"] == {
        "method.rank": ["2", str(plain["options"]["rank"])]
    }
    assert [row["entry"] for row in rows("eval --method thin --method lmf --seeds 0,1", FUSION)] == [
        low["entry"],
        plain["entry"],
    ]
    assert rows("eval --checkpoint thin", FUSION)[0]["options"]["rank"] == 2
    assert (
        "lmf rank=2" in cli("leaderboard --method thin").stdout
        and "cannot be a tag" in cli("runs tag thin lmf", code=2).stderr
    )
    shown = rows("runs show thin --seed 1 --worst 100 --plot", tmp_path / "curves.png")
    assert len(shown["curves"]["loss"]) == 6 and (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert len(shown["worst"]) == round(11 * (1 - low["metrics"]["accuracy"]["values"][1] / 100)) > 0
    assert all(
        word in cli("runs show thin").stdout for word in ("gradient_norm", "█", "Most wrong", "--set method.rank=2")
    )
    assert "Give one id, or --all" in cli("runs rm lmf", code=2).stderr
    cli("runs rm thin --seeds 0")
    assert rows("runs show thin")["seeds"] == [1] and len([*(tmp_path / "results.db.weights").iterdir()]) == 3
    cli("runs rm lmf --all")
    assert mmbench.results() == [] and not [*tmp_path.glob("results.db.*/*")]


def test_weights_that_an_arm_shares_outlive_one_of_them(cli, rows, tmp_path):
    rows("eval --method gramformer --method gramformer:shuffled-context --seeds 0", FUSION)
    cli("runs rm gramformer:shuffled-context")
    assert len([*(tmp_path / "results.db.weights").iterdir()]) == 1


def test_a_run_knows_its_plugins_commit_and_whether_that_had_changes(tmp_path, monkeypatch):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(
            ["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout

    for name in ("in_git", "ignored"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("class Model: ...\n")
    (tmp_path / ".gitignore").write_text("ignored\n")
    git("init"), git("add", "in_git"), git("commit", "-m", "Begin")
    monkeypatch.syspath_prepend(tmp_path)
    tracked, ignored = (__import__(name).Model for name in ("in_git", "ignored"))
    assert git_state(tracked) == {"commit": git("rev-parse", "HEAD").strip(), "dirty": False} and not git_state(ignored)
    (tmp_path / "in_git/new.py").touch()
    assert git_state.__wrapped__(tracked)["dirty"]
