import inspect
import json
import os

import pytest
from click.testing import CliRunner

import builders
import mmbench
import mmbench.pipelines
from mmbench.cli import main

DEMO = (
    "--task demo-retrieval --set task.train_items=8 --set task.val_items=4 --set task.test_items=12 --set task.epochs=1"
)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evl", "Did you mean 'eval'"),
        ("eval --method grm --task msrvtt", "Did you mean 'gram'"),
        ("eval --method gram:cosin --task msrvtt", "Did you mean 'gram:cosine'"),
        ("eval --method gram --task MSR-VTT", "Did you mean 'msrvtt'"),
        ("eval --method gram --task msrvtt --set task.frame=2", "Did you mean 'task.frames'"),
        ("eval --method gram --task msrvtt --set method.temprature=1", "Did you mean 'method.temperature'"),
        ("eval --method zero-shot --task msrvtt --set method.lr=1", "Unknown option 'method.lr'"),
        ("eval --method gram --task msrvtt --set frames=2", "must start with task."),
        ("eval --method gram --task msrvtt --set task.frames", "has no value"),
        ("eval --method gram --task msrvtt --set task.frames=0", "task.frames='0'"),
        ("eval --method gram --task msrvtt --set method.lr=nan", "finite"),
        ("eval --method gram:cosine --task msrvtt --set method.score=volume", "fixes method.score"),
        ("eval --method gram --task msrvtt --seeds 1,1", "different whole numbers"),
        ("eval --method gram --task msrvtt --seeds one", "such as 0,1,2"),
        ("eval --method gram --task msrvtt --limit 0", "at least 1"),
        ("eval --method gram --task msrvtt --data nowhere", "--data nowhere does not exist"),
        ("eval --method gram --task msrvtt --data .", "expected descs_ret_test.json"),
        ("eval --method gram --task msrvtt --data . --set task.annotations=nowhere", "task.annotations=nowhere"),
        ("eval --method gram --task retrieval", "with --data"),
        (f"eval --method gram {DEMO} --set method.tuning=lora", "Use method.tuning=full"),
        (f"eval --method gram:dam {DEMO} --set method.tuning=zero-shot", "has to be trained"),
        (f"eval --method gram {DEMO} --set task.modalities=depth", "Choices: audio, subtitle, video"),
        ("leaderboard --task msrvt", "Did you mean 'msrvtt'"),
        ("list methods grm", "Did you mean 'gram'"),
    ],
)
def test_a_mistake_exits_with_2_and_names_the_cause(cli, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    result = cli(command, code=2)
    assert message in result.stderr and not result.stdout


def test_eval_json_the_leaderboard_and_python_give_the_same_rows(cli, rows):
    found = rows("eval --method gram --method zero-shot --set method.lr=0.01", DEMO)
    assert [(row["method"], row["seeds"], row["n"]) for row in found] == [
        ("gram", [0, 1, 2], 12),
        ("zero-shot", [0], 12),
    ]
    for row in found:
        assert row["synthetic"] and not row["standard"] and row["task"] == "demo-retrieval"
        assert list(row["metrics"]) == [
            f"{d}_{m}" for d in ("t2v", "v2t") for m in ("r1", "r5", "r10", "medr", "meanr")
        ]
        assert all(
            m["ci"][0] <= m["mean"] <= m["ci"][1] and len(m["values"]) == len(row["seeds"])
            for m in row["metrics"].values()
        )
        assert row["runs"][0]["peak_memory_bytes"]["host"] > 1e7 and "torch" in row["runs"][0]["packages"]
    assert sorted(json.loads(cli("leaderboard --format json").stdout), key=lambda row: row["method"]) == found
    settings = {"task.train_items": 8, "task.val_items": 4, "task.test_items": 12, "task.epochs": 1, "method.lr": 0.01}
    assert mmbench.evaluate(["gram", "zero-shot"], "demo-retrieval", settings=settings) == found
    table = cli("leaderboard").stdout
    assert (
        "(synthetic)" in table and "gram lr=0.01" in table and f"{found[0]['metrics']['t2v_r1']['mean']:.1f}" in table
    )


def test_commands_that_need_no_model_import_no_torch(cli):
    cli("eval --method gram --seeds 0", DEMO)
    for command in ("--help", "eval --help", "list", "cache", "leaderboard", f"eval --method gram --seeds 0 {DEMO}"):
        result = builders.mmbench_process(*command.split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert result.returncode == 0 and "click" in modules and not {"torch", "transformers"} & modules, command


def test_a_training_ends_without_a_word_from_the_libraries():
    result = builders.mmbench_process(*f"eval --method gram --seeds 0 {DEMO} --json".split())
    assert result.returncode == 0 and result.stderr.splitlines()[-1].startswith("gram, seed 0: t2v_r1")


def test_an_empty_leaderboard_creates_no_file(cli, tmp_path):
    assert json.loads(cli("leaderboard --format json").stdout) == []
    assert not (tmp_path / "results.db").exists()


def test_list_shows_names_arms_and_options(cli, rows):
    listing = rows("list")
    assert {"msrvtt", "vggsound", "retrieval", "demo-retrieval"} <= {task["name"] for task in listing["tasks"]}
    assert list(rows("list methods gram")[0]["arms"]) == ["cosine", "height", "uncentred", "sign-flip", "dam"]
    assert rows("list tasks didemo")[0]["options"]["max_seconds"]["default"] == 31
    assert "method.temperature" in cli("list methods gram").stdout


def test_clearing_the_cache_keeps_results_and_other_files(cli, rows, tmp_path):
    before = rows("eval --method zero-shot", DEMO)
    (mine := tmp_path / "cache/datasets/mine.txt").parent.mkdir()
    mine.write_text("not mmbench's")
    assert sorted(item.get("input", "demo") for item in rows("cache")["contents"]) == ["demo", "text", "video"]
    cli("cache clear --backbone siglip", code=2)
    cli("cache clear --backbone tiny")
    assert [item["section"] for item in rows("cache")["contents"]] == ["datasets"]
    cli("cache clear --all")
    assert rows("cache")["bytes"] == 0 and mine.exists()
    assert rows("eval --method zero-shot", DEMO) == before


def test_every_public_name_resolves():
    assert all(getattr(mmbench, name) is not None for name in dir(mmbench))
    assert not hasattr(mmbench, "absent")


def test_every_public_signature_can_be_inspected():
    """That evaluates its annotations, whose names a module may import only for the type checker."""
    public = [getattr(module, name) for module in (mmbench, mmbench.ops, mmbench.pipelines) for name in dir(module)]
    public += [member for each in public if isinstance(each, type) for member in vars(each).values()]
    assert len([inspect.signature(each) for each in public if inspect.isfunction(each)]) > 100


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("comp", ["compare"]), ("eval --task demo-f", ["demo-fusion"]), ("ablate --method gram:c", ["gram:cosine"])],
)
def test_the_shell_completes_commands_and_names(typed, offered):
    asked = {
        "_MMBENCH_COMPLETE": "bash_complete",
        "COMP_WORDS": f"mmbench {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    result = CliRunner().invoke(main, env=asked, prog_name="mmbench")
    assert result.stdout.split() == [f"plain,{each}" for each in offered]
