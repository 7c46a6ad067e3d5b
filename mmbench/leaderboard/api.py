"""`mmbench.results` and `mmbench.compare`: reading the database from Python, as the commands do."""

from pathlib import Path
from typing import Any

from mmbench.errors import UsageError
from mmbench.leaderboard import comparing
from mmbench.leaderboard.query import Query
from mmbench.leaderboard.records import Row
from mmbench.leaderboard.store import Store
from mmbench.storage.locations import database_path


def results(task: str | None = None, db: str | Path | None = None) -> list[Row]:
    """The stored rows, as `mmbench leaderboard --format json` prints them."""
    return Query(tasks=[task] if task else []).rows(Store.if_there(database_path(db)))


def compare(
    first: str, second: str, task: str, *, metric: str | None = None, db: str | Path | None = None
) -> dict[str, Any]:
    """The verdict on `first` against `second`, as `mmbench compare --json` prints it.

    Each is a method's name or the start of an entry's key, and then any `key=value` that picks among its rows.
    """
    store = Store.if_there(path := database_path(db))
    if not (boards := Query(tasks=[task], superseded=True).boards(store) if store else []):
        raise UsageError(f"There are no results for {task} in {path}. `mmbench leaderboard` shows what there is.")
    return comparing.compare(boards, first, second, metric)
