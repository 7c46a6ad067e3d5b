import dataclasses
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from mmbench import UsageError
from mmbench.leaderboard import schema
from mmbench.leaderboard.query import Query
from mmbench.leaderboard.records import Entry, Examples, Protocol, Run, Scores
from mmbench.leaderboard.store import Store
from result_builders import CONDITIONS

EXAMPLES = {"texts": Examples(["a", "b", "c", "d"], [0, 1, 2, 3])}
PROTOCOL = Protocol(
    "msrvtt", "retrieval", 1, {"test": "x"}, "t2v_r1", 4, {"queries": 4}, False, False, [], EXAMPLES, []
)


def entry(method="m", code="v1", protocol=PROTOCOL):
    return Entry(protocol.key, method, CONDITIONS, {}, {}, code, 1, deterministic=False)


def run(seed=0, hits=1):
    values = 100.0 * (np.arange(4) < hits)
    return Run(seed, {"t2v_r1": Scores("texts", "rate", values)}, {"volume": 0.5}, {"precision": "fp32"})


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "results.db")


def test_migrations_build_todays_schema(store):
    with sa.create_engine(f"sqlite:///{store.path}", poolclass=sa.NullPool).connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_a_run_comes_back_whole(store):
    store.add(PROTOCOL, entry(), run(2**32 - 1, hits=3))
    again = Store(store.path)
    assert again.protocols() == [PROTOCOL] and again.entries(PROTOCOL) == [entry()]
    (found,) = again.runs(entry())
    assert found.scores["t2v_r1"].values.tolist() == [100, 100, 100, 0]
    assert (found.seed, found.diagnostics, found.details) == (2**32 - 1, {"volume": 0.5}, {"precision": "fp32"})


def test_a_failed_write_leaves_the_earlier_run(store):
    store.add(PROTOCOL, entry(), run())
    with pytest.raises(AttributeError):
        store.add(PROTOCOL, entry(), Run(0, {"t2v_r1": None}))
    assert store.runs(entry())[0].scores["t2v_r1"].values.sum() == 100


def test_writers_that_start_together_lose_nothing(tmp_path):
    def write(first):
        for seed in range(first, first + 5):
            Store(tmp_path / "odd ?#% name.db").add(PROTOCOL, entry(), run(seed))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(0, 30, 5)))
    assert Store(tmp_path / "odd ?#% name.db").seeds(entry()) == set(range(30))


def test_newer_foreign_and_other_files_are_refused_untouched(store, tmp_path):
    for path, statement in (
        (store.path, "UPDATE alembic_version SET version_num = '9999'"),
        (tmp_path / "foreign", "CREATE TABLE t (x)"),
    ):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(statement)
    (tmp_path / "notes").write_text("Not a database at all.\n" * 20)
    for name, message in (("results.db", "newer mmbench"), ("foreign", "other program"), ("notes", "not a database")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(UsageError, match=message):
            Store(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_rows_are_best_first_and_changed_code_never_mixes_seeds(store):
    for each, seeds, hits in (
        (entry("m"), [0, 1, 2], 4),
        (entry("m", "v2"), [0, 1], 1),
        (entry("n"), [0, 1], 2),
        (entry("once"), [0], 4),
    ):
        for seed in seeds:
            store.add(PROTOCOL, each, run(seed, hits))
    assert [(row["method"], row["seeds"]) for row in Query().rows(store)] == [
        ("n", [0, 1]),
        ("m", [0, 1]),
        ("once", [0]),
    ]
    assert [row["source_hash"] for row in Query(superseded=True).rows(store) if row["method"] == "m"] == ["v1", "v2"]


def test_protocols_and_backbones_get_tables_of_their_own(store, cli):
    other = dataclasses.replace(PROTOCOL, identity={"test": "y"}, deviations=["4 test items, not 1,000"])
    store.add(PROTOCOL, entry(), run())
    store.add(PROTOCOL, dataclasses.replace(entry(), conditions=CONDITIONS | {"backbone": "c", "revision": "s"}), run())
    store.add(other, entry(protocol=other), run())
    titles = [line.strip() for line in cli("leaderboard").stdout.splitlines() if line.startswith("msrvtt with")]
    assert sorted(titles) == ["msrvtt with b", "msrvtt with b (non-standard)", "msrvtt with c"]
