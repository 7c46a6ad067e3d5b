"""Every answer, stored the moment it arrives, so that a killed job loses none and asks for none again."""

import sqlite3
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from mmbench.errors import UsageError
from mmbench.generation.model import Answer

_TABLE = "CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, text TEXT NOT NULL, truncated INTEGER NOT NULL)"


class Journal:
    """It lies beside the job's output, as `OUTPUT.answers`. One job holds it at a time."""

    def __init__(self, output: Path) -> None:
        self.path = output.with_name(f"{output.name}.answers")
        self.added = 0
        self._lock = threading.Lock()

    @classmethod
    def for_output(cls, output: Path, files: Iterable[Path], overwrite: bool) -> Self:
        """A job may replace the `files` that it wrote before, which its journal shows, but nobody else's."""
        journal = cls(output)
        if not overwrite and not journal.path.exists() and (found := next(filter(Path.exists, files), None)):
            raise UsageError(
                f"{found} exists, and no earlier job of this kind wrote it. Add --overwrite to replace it."
            )
        return journal

    def __enter__(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._database = sqlite3.connect(self.path, timeout=1, check_same_thread=False)
            # With the lock held for good, the write-ahead log needs no shared memory, and so no local disk.
            self._database.executescript(
                f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_TABLE}"
            )
        except sqlite3.DatabaseError as error:
            busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            reason = "another job is writing this output" if busy else f"{error}. Move it away to start afresh"
            raise UsageError(f"Cannot use {self.path}: {reason}.") from None
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._database.close()

    def get(self, key: str) -> Answer | None:
        with self._lock:
            row = self._database.execute("SELECT text, truncated FROM answers WHERE key = ?", [key]).fetchone()
        return row and Answer(row[0], bool(row[1]))

    def has_answers(self) -> bool:
        with self._lock:
            return self._database.execute("SELECT 1 FROM answers LIMIT 1").fetchone() is not None

    def add(self, answers: Mapping[str, Answer]) -> None:
        with self._lock, self._database as database:
            database.executemany("REPLACE INTO answers VALUES (?, ?, ?)", [(k, *each) for k, each in answers.items()])
            self.added += len(answers)
