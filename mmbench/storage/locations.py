"""The places that `MMBENCH_DATA`, `MMBENCH_CACHE` and `MMBENCH_DB` choose."""

import os
from pathlib import Path
from typing import Literal

from mmbench.errors import UsageError

CacheSection = Literal["features", "datasets", "memo"]


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "mmbench"
    return Path(os.environ.get("MMBENCH_CACHE") or default).expanduser().absolute()


def cache_folder(section: CacheSection) -> Path:
    # The prefix keeps `cache clear` away from other files if MMBENCH_CACHE is a shared folder.
    return cache_root() / f"mmbench-{section}"


def database_path(given: str | Path | None) -> Path:
    return Path(given or os.environ.get("MMBENCH_DB") or "mmbench.db").expanduser()


def data_path(given: str | Path | None, task: str) -> Path | None:
    """`--data`, else the task's folder under `MMBENCH_DATA`, else None, which means the hub."""
    if given is not None:
        path = Path(given).expanduser()
        if not path.exists():
            raise UsageError(f"--data {given} does not exist.")
        return path.resolve()
    root = os.environ.get("MMBENCH_DATA")
    if root and (path := Path(root).expanduser() / task).exists():
        return path.resolve()
    return None
