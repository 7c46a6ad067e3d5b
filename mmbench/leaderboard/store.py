"""Reading and writing the SQLite database. A run is stored in one transaction, whole or not at all."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from mmbench.errors import UsageError
from mmbench.leaderboard import schema
from mmbench.leaderboard.records import Entry, Examples, Protocol, Run, Scores
from mmbench.leaderboard.reducers import reduce_scores


class Store:
    """Opens the database at `path`, creating or upgrading it if need be."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path.absolute())),
            poolclass=sa.NullPool,
            # The driver's own transactions leave out schema changes, so `_transaction` begins them instead.
            connect_args={"timeout": 120, "isolation_level": None},
        )
        with self._transaction() as connection:
            current = self._revision(connection)
        if current != schema.REVISION:
            self._upgrade()

    @property
    def weights_folder(self) -> Path:
        return self.path.with_name(f"{self.path.name}.weights")

    def seeds(self, entry: Entry) -> set[int]:
        with self._transaction() as connection:
            return set(connection.scalars(sa.select(schema.runs.c.seed).where(schema.runs.c.entry == entry.key)))

    def add(self, protocol: Protocol, entry: Entry, run: Run) -> None:
        """Store a run. It replaces an earlier one of the same entry and seed."""
        runs = schema.runs
        with self._transaction(write=True) as connection:
            for table, record in ((schema.protocols, protocol), (schema.entries, entry)):
                connection.execute(insert(table).on_conflict_do_nothing(), {"key": record.key, **asdict(record)})
            connection.execute(sa.delete(runs).where(runs.c.entry == entry.key, runs.c.seed == run.seed))
            values = {"entry": entry.key, "seed": run.seed, "diagnostics": run.diagnostics, "details": run.details}
            run_id = connection.execute(sa.insert(runs), values).lastrowid
            rows = [
                {
                    "run": run_id,
                    "metric": metric,
                    "examples": scores.examples,
                    "reducer": scores.reducer,
                    "value": reduce_scores(scores.reducer, scores.values),
                    "per_example": zlib.compress(scores.values.astype("<f8").tobytes()),
                    "width": scores.values[0].size,
                }
                for metric, scores in run.scores.items()
            ]
            connection.execute(sa.insert(schema.scores), rows)

    def protocols(self, task: str | None = None) -> list[Protocol]:
        query = sa.select(schema.protocols).order_by(schema.protocols.c.task, schema.protocols.c.key)
        with self._transaction() as connection:
            rows = connection.execute(query if task is None else query.where(schema.protocols.c.task == task)).all()
        return [
            replace(Protocol(**_fields(Protocol, row)), examples={k: Examples(**v) for k, v in row.examples.items()})
            for row in rows
        ]

    def entries(self, protocol: Protocol) -> list[Entry]:
        """Oldest first."""
        query = sa.select(schema.entries).where(schema.entries.c.protocol == protocol.key).order_by(schema.entries.c.id)
        with self._transaction() as connection:
            return [Entry(**_fields(Entry, row)) for row in connection.execute(query)]

    def runs(self, entry: Entry) -> list[Run]:
        """In order of seed."""
        runs, scores = schema.runs, schema.scores
        by_run: dict[int, dict[str, Scores]] = defaultdict(dict)
        with self._transaction() as connection:
            query = sa.select(scores).join(runs).where(runs.c.entry == entry.key).order_by(scores.c.id)
            for row in connection.execute(query):
                values = np.frombuffer(zlib.decompress(row.per_example), "<f8")
                values = values if row.width == 1 else values.reshape(-1, row.width)
                by_run[row.run][row.metric] = Scores(row.examples, row.reducer, values)
            rows = connection.execute(sa.select(runs).where(runs.c.entry == entry.key).order_by(runs.c.seed))
            return [Run(row.seed, by_run[row.id], row.diagnostics, row.details) for row in rows]

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA foreign_keys = ON")
                # A writer takes its lock at once, so that two of them queue and do not deadlock.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                connection.commit()
        except sa.exc.DatabaseError as error:
            raise UsageError(f"Cannot use {self.path} as the results database: {error.orig}. See --db.") from error

    def _revision(self, connection: sa.Connection) -> str | None:
        tables = sa.inspect(connection).get_table_names()
        if not tables:
            return None
        if not {"alembic_version", "protocols"} <= set(tables):
            raise UsageError(f"{self.path} is some other program's database. Choose another file with --db.")
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()

    def _upgrade(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        config = Config()
        config.set_main_option("script_location", "mmbench.leaderboard:migrations")
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self._transaction(write=True) as connection:
            if (current := self._revision(connection)) not in {None, *known}:
                raise UsageError(f"{self.path} was written by a newer mmbench (format {current}). Upgrade mmbench.")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _fields(record: type, row: sa.Row) -> dict[str, Any]:
    return {field.name: getattr(row, field.name) for field in fields(record)}
