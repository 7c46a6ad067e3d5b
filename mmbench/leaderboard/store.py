"""Reading and writing the SQLite database. A run is stored in one transaction, whole or not at all."""

import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from mmbench.errors import UsageError
from mmbench.leaderboard import schema
from mmbench.leaderboard.records import (
    Entry,
    Examples,
    Listed,
    Protocol,
    Run,
    Scores,
    as_bytes,
    from_bytes,
    starts_key,
    timestamp,
)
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

    @classmethod
    def if_there(cls, path: Path) -> Store | None:
        """For commands that only read, and so must not create a database."""
        return cls(path) if path.exists() else None

    @property
    def weights_folder(self) -> Path:
        return self.path.with_name(f"{self.path.name}.weights")

    @property
    def logs_folder(self) -> Path:
        return self.path.with_name(f"{self.path.name}.logs")

    def named(self, text: str) -> list[tuple[Protocol, Listed]]:
        """The entries that have this tag, or whose keys start so."""
        everything = [(protocol, each) for protocol in self.protocols() for each in self.listed(protocol, True)]
        return [pair for pair in everything if text in pair[1].tags or starts_key(text, pair[1].entry.key)]

    def weights_of(self, entry: Entry) -> list[Path]:
        """Where its runs kept them. Only the name counts, since an imported run could give any path."""
        names = ((own.get("training") or {}).get("weights") for _, own in sorted(self.details(entry).items()))
        return [self.weights_folder / Path(name).name for name in names if name]

    def seeds(self, entry: Entry) -> set[int]:
        with self._transaction() as connection:
            return set(connection.scalars(sa.select(schema.runs.c.seed).where(schema.runs.c.entry == entry.key)))

    def add(self, protocol: Protocol, entry: Entry, *added: Run, created: str | None = None) -> None:
        """Store runs. Each replaces an earlier one of the same entry and seed."""
        runs, entries = schema.runs, schema.entries
        created = created or timestamp(datetime.now(UTC))
        with self._transaction(write=True) as connection:
            if not connection.scalar(sa.select(sa.func.count()).where(schema.protocols.c.key == protocol.key)):
                examples = {name: asdict(own) for name, own in protocol.examples.items()}
                values = _fields(Protocol, protocol) | {"key": protocol.key, "examples": examples}
                connection.execute(sa.insert(schema.protocols), values)
            values = {"key": entry.key, "created": created, **_fields(Entry, entry)}
            connection.execute(insert(entries).on_conflict_do_nothing(), values)
            connection.execute(sa.update(entries).where(entries.c.key == entry.key).values(stamp=uuid.uuid4().hex))
            for run in added:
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
                        "per_example": zlib.compress(as_bytes(scores.values)),
                        "width": scores.values[0].size,
                    }
                    for metric, scores in run.scores.items()
                ]
                connection.execute(sa.insert(schema.scores), rows)

    def remove(self, entry: Entry, seeds: Sequence[int]) -> None:
        """These runs, the files that no other run names, and any entry or protocol that is then empty."""
        runs, entries, protocols = schema.runs, schema.entries, schema.protocols
        files = sa.select(*(runs.c.details["training"][kind].as_string() for kind in ("weights", "log")))
        with self._transaction(write=True) as connection:
            own = runs.c.entry == entry.key, runs.c.seed.in_(seeds)
            unused = set(connection.execute(files.where(*own)))
            connection.execute(sa.delete(runs).where(*own))
            unused -= set(connection.execute(files.join(entries).where(entries.c.protocol == entry.protocol)))
            this = entries.c.key == entry.key
            connection.execute(sa.update(entries).where(this).values(stamp=uuid.uuid4().hex))
            connection.execute(sa.delete(entries).where(this, ~sa.exists().where(runs.c.entry == entry.key)))
            is_empty = ~sa.exists().where(entries.c.protocol == entry.protocol)
            connection.execute(sa.delete(protocols).where(protocols.c.key == entry.protocol, is_empty))
        for names in unused:
            for folder, name in zip((self.weights_folder, self.logs_folder), names, strict=True):
                if name and (path := folder / Path(name).name).is_file():
                    path.unlink()

    def retag(self, entry: Entry, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
        table = schema.entries
        with self._transaction(write=True) as connection:
            old = connection.scalar(sa.select(table.c.tags).where(table.c.key == entry.key))
            if old != (tags := sorted({*(old or ()), *add} - {*remove})):
                connection.execute(sa.update(table).where(table.c.key == entry.key).values(tags=tags))

    def protocols(self, task: str | None = None) -> list[Protocol]:
        table = schema.protocols
        query = sa.select(*(c for c in table.c if c.name != "examples")).order_by(table.c.task, table.c.key)
        with self._transaction() as connection:
            rows = connection.execute(query if task is None else query.where(table.c.task == task)).all()
        return [
            Protocol(**_fields(Protocol, row, "examples"), examples=_LateExamples(partial(self._examples, row.key)))
            for row in rows
        ]

    def entries(self, protocol: Protocol) -> list[Entry]:
        """Oldest first."""
        return [each.entry for each in self.listed(protocol, superseded=True)]

    def listed(self, protocol: Protocol, superseded: bool) -> list[Listed]:
        """Oldest first. Unless asked for, entries that newer code has run again are left out."""
        table = schema.entries
        query = sa.select(table).where(table.c.protocol == protocol.key).order_by(table.c.created, table.c.key)
        if not superseded:  # beside max(), SQLite gives the other columns of the row that has it
            query = query.add_columns(sa.func.max(table.c.created))
            query = query.group_by(table.c.method, table.c.conditions, table.c.changed)
        with self._transaction() as connection:
            rows = connection.execute(query).all()
        found = [Listed(Entry(**_fields(Entry, row)), row.created, row.stamp, row.tags) for row in rows]
        if superseded:
            return found
        return sorted({each.entry.setup: each for each in found}.values(), key=lambda each: each.created)

    def details(self, entry: Entry) -> dict[int, dict[str, Any]]:
        """Of each seed's run."""
        query = sa.select(schema.runs.c.seed, schema.runs.c.details).where(schema.runs.c.entry == entry.key)
        with self._transaction() as connection:
            return {row.seed: row.details for row in connection.execute(query)}

    def derived(self, protocol: str) -> dict[str, tuple[str, str]]:
        """The stamp and value of each name."""
        with self._transaction() as connection:
            rows = connection.execute(sa.select(schema.derived).where(schema.derived.c.protocol == protocol))
            return {name: (stamp, value) for _, name, stamp, value in rows}

    def keep_derived(self, protocol: str, figures: Mapping[str, tuple[str, str]]) -> None:
        rows = [{"protocol": protocol, "name": name, "stamp": s, "value": v} for name, (s, v) in figures.items()]
        # A database that is read-only or on a full disk still prints its tables, only more slowly.
        with suppress(UsageError), self._transaction(write=True) as connection:
            connection.execute(sa.insert(schema.derived).prefix_with("OR REPLACE"), rows)

    def runs(self, entry: Entry) -> list[Run]:
        """In order of seed."""
        runs, scores = schema.runs, schema.scores
        by_run: dict[int, dict[str, Scores]] = defaultdict(dict)
        with self._transaction() as connection:
            query = sa.select(scores).join(runs).where(runs.c.entry == entry.key).order_by(scores.c.id)
            for row in connection.execute(query):
                values = from_bytes(zlib.decompress(row.per_example), row.width)
                by_run[row.run][row.metric] = Scores(row.examples, row.reducer, values)
            rows = connection.execute(sa.select(runs).where(runs.c.entry == entry.key).order_by(runs.c.seed))
            return [Run(row.seed, by_run[row.id], row.diagnostics, row.details) for row in rows]

    def _examples(self, protocol: str) -> dict[str, Examples]:
        with self._transaction() as connection:
            stored = connection.scalar(sa.select(schema.protocols.c.examples).where(schema.protocols.c.key == protocol))
        return {name: Examples(**own) for name, own in (stored or {}).items()}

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


class _LateExamples(Mapping[str, Examples]):
    """Read on first use: they are most of a protocol, and a table that is already derived needs none."""

    def __init__(self, load: Callable[[], dict[str, Examples]]) -> None:
        self._load = cache(load)

    def __getitem__(self, name: str) -> Examples:
        return self._load()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._load())

    def __len__(self) -> int:
        return len(self._load())


def _fields(record: type, source: Any, *left_out: str) -> dict[str, Any]:
    return {field.name: getattr(source, field.name) for field in fields(record) if field.name not in left_out}
