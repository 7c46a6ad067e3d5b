import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mmbench
from mmbench.cli import main
from mmbench.leaderboard.records import as_bytes, packed
from result_builders import HOSTILE, add, protocol

TASKS = {
    "demo-retrieval": "zero-shot --set task.train_items=4 --set task.val_items=2 --set task.test_items=12",
    "demo-fusion": "constant --set task.train_items=16 --set task.val_items=4 --set task.test_items=12",
    "demo-grounding": "whole-image --set task.train_items=4 --set task.test_items=3",
    "demo-base-to-novel": "zero-shot --limit 12",
}


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.json")}


@pytest.fixture
def exported(cli, tmp_path):
    add("a", 50)
    cli("export", tmp_path / "out")
    return next((tmp_path / "out").rglob("*.json"))


def test_every_familys_runs_travel_whole_and_a_second_import_changes_nothing(cli, tmp_path, shared_cache):
    for task, words in TASKS.items():
        cli(f"eval --task {task} --method {words}")
    add(HOSTILE, 30, protocol("../up")), add("m", 10), add("m", 90, code="v0")
    cli("export", tmp_path / "out")
    copy = tmp_path / "copy.db"
    assert "13 added" in cli("import", tmp_path / "out", "--db", copy).stdout
    assert cli("leaderboard --all --format json --db", copy).stdout == cli("leaderboard --all --format json").stdout
    assert mmbench.results(db=copy) == mmbench.results()
    before = dump(copy)
    assert "0 added, 13 already" in cli("import", tmp_path / "out", "--db", copy).stdout and dump(copy) == before
    cli("export", tmp_path / "again", "--db", copy)
    assert files_in(tmp_path / "again") == files_in(tmp_path / "out") and len(files_in(tmp_path / "out")) == 7
    assert not any(str(tmp_path.parents[1]).encode() in content for content in files_in(tmp_path / "out").values())


def perfect(file):
    file["runs"][0]["metrics"]["t2v_r1"] |= {"value": 100.0, "per_example": packed(as_bytes(np.full(200, 100)))}


def metric(**values):
    return lambda file: file["runs"][0]["metrics"]["t2v_r1"].update(values)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (metric(value=99.0), "given as 99.0, but its examples give"),
        (perfect, "t2v_r1 does not follow from t2v_meanr"),
        (metric(per_example=packed(bytes(80))), "each of the 200 examples"),
        (metric(per_example=packed(bytes(10**7))), "longer than 1,600 bytes"),
        (metric(reducer="max"), "runs.0.metrics.t2v_r1.reducer"),
        (lambda file: file["entry"].update(method="other"), "entry was changed after export"),
        (lambda file: file["protocol"].update(partial=True), "protocol was changed after export"),
        (lambda file: file["entry"].update(deterministic=True), "marked deterministic"),
        (lambda file: file["runs"][1].update(seed=0), "a seed twice"),
        (lambda file: file["runs"][0]["details"].update(hardware=3), "details cannot be shown"),
        (lambda file: file.update(version=2), "newer mmbench"),
        (lambda file: file.clear(), "no result file"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_imported(cli, exported, tmp_path, edit, message):
    edit(file := json.loads(exported.read_text()))
    (exported.parent / "bad.json").write_text(json.dumps(file))
    error = cli("import", exported.parent, "--db", tmp_path / "new.db", code=2).stderr
    assert "bad.json" in error and message in error and not (tmp_path / "new.db").exists()


def test_a_file_that_an_editor_saved_is_the_same(cli, exported):
    exported.write_text(json.dumps(json.loads(exported.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")
    (exported.parent / "._a.json").write_bytes(b"\0\5")
    assert "0 added, 3 already" in cli("import", exported.parent).stdout


def test_other_scores_for_a_stored_seed_are_never_taken_silently(cli, exported, tmp_path):
    theirs = mmbench.results()[0]["metrics"]
    add("a", 90)
    ours = mmbench.results()[0]["metrics"]
    assert "seeds [0, 1, 2] are known with other scores" in cli("import", exported, code=2).stderr
    for choice, expected in (("keep", ours), ("replace", theirs)):
        cli("import", exported, "--on-conflict", choice)
        assert mmbench.results()[0]["metrics"] == expected


def test_export_loses_no_seed_that_only_the_file_has(cli, exported, tmp_path, monkeypatch):
    monkeypatch.setenv("MMBENCH_DB", str(tmp_path / "other.db"))
    add("a", 50, seeds=[3])
    assert "Import it first" in cli("export", tmp_path / "out", code=2).stderr
    cli("import", exported), cli("export", tmp_path / "out")
    assert [run["seed"] for run in json.loads(exported.read_text())["runs"]] == [0, 1, 2, 3]


def places_in(value, path=()):
    yield path
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places_in(value[key], (*path, key))


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), st.sampled_from([None, -1, 2**70, 1e308, "", "x", [], [1], {}, {"a": None}, True]))
def test_any_one_value_changed_is_refused_or_still_shows(cli, exported, tmp_path, data, value):
    inner = file = json.loads(exported.read_text())
    *path, last = data.draw(st.sampled_from(list(places_in(file))[1:]))
    for key in path:
        inner = inner[key]
    inner[last] = value
    (tmp_path / "edited.json").write_text(json.dumps(file))
    (database := Path(os.environ["MMBENCH_DB"])).unlink(missing_ok=True)
    result = CliRunner().invoke(main, ["import", str(tmp_path / "edited.json")], catch_exceptions=False)
    assert result.exit_code == (0 if database.exists() else 2)
    cli("leaderboard --format markdown")
