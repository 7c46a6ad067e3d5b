"""Each format_N.sql is a database as that format wrote it, and format_N.json what its leaderboard printed."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import mmbench

HERE = Path(__file__).parent


def restore(revision):
    with closing(sqlite3.connect(os.environ["MMBENCH_DB"])) as database:
        database.executescript((HERE / f"format_{revision}.sql").read_text())
    return json.loads((HERE / f"format_{revision}.json").read_text())


def assert_holds(now, then, path=""):
    """Rows may have gained keys, but all that they had is as it was."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{path}/{key}")
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{path}/{index}")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), path


@pytest.mark.parametrize("revision", ["0001", "0002", "0003"])
def test_a_released_database_opens_whole(revision, cli, tmp_path):
    released = restore(revision)
    assert_holds(json.loads(cli("leaderboard --format json").stdout), released)
    assert released[0]["method"] in cli("leaderboard").stdout
    cli("site", tmp_path / "site"), cli("export", tmp_path / "out")
    cli("import", tmp_path / "out", "--db", tmp_path / "copy.db")
    assert mmbench.results(db=tmp_path / "copy.db") == mmbench.results()


def test_released_result_files_open_whole(cli):
    """results_1 is the export of format_0003.sql."""
    released = json.loads((HERE / "format_0003.json").read_text())
    cli("import", HERE / "results_1")
    assert_holds(json.loads(cli("leaderboard --format json").stdout), released)


def test_new_runs_join_a_migrated_database(cli):
    released = restore("0001")
    sizes = {"task.train_items": 8, "task.val_items": 2, "task.test_items": 4}
    mmbench.evaluate("constant", "demo-fusion", settings=sizes)
    (row,) = mmbench.evaluate("zero-shot", "demo-retrieval", settings=sizes | {"task.epochs": 1})
    assert row["budget"] == released[0]["budget"]
    assert len(json.loads(cli("leaderboard --all --format json").stdout)) == 4
