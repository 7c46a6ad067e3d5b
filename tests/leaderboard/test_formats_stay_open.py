"""format_0001.sql is a database as format 0001 wrote it, and format_0001.json what its leaderboard printed."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import mmbench

HERE = Path(__file__).parent


@pytest.fixture
def released():
    with closing(sqlite3.connect(os.environ["MMBENCH_DB"])) as database:
        database.executescript((HERE / "format_0001.sql").read_text())
    return json.loads((HERE / "format_0001.json").read_text())


def test_a_database_of_format_0001_opens_whole(released, cli):
    found = json.loads(cli("leaderboard --format json").stdout)
    assert len(found) == len(released) == 2
    for now, then in zip(found, released, strict=True):
        for name, metric in then.pop("metrics").items():
            for key, value in metric.items():
                assert now["metrics"][name][key] == pytest.approx(value)
        assert {key: now[key] for key in then} == then
    assert "gram" in cli("leaderboard").stdout


def test_new_runs_join_a_migrated_database(released, cli):
    sizes = {"task.train_items": 8, "task.val_items": 2, "task.test_items": 4}
    mmbench.evaluate("constant", "demo-fusion", settings=sizes)
    (row,) = mmbench.evaluate("zero-shot", "demo-retrieval", settings=sizes | {"task.epochs": 1})
    assert row["budget"] == released[0]["budget"]
    assert len(json.loads(cli("leaderboard --all --format json").stdout)) == 4
