"""Figures that are derived from stored runs are kept in the database, until those runs or this code change."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from mmbench.leaderboard.store import Store
from mmbench.storage.hashing import digest


class Memory:
    """One protocol's figures. Without a store, nothing outlives this object."""

    def __init__(self, store: Store | None, protocol: str) -> None:
        self._store, self._protocol = store, protocol
        self._known = store.derived(protocol) if store else {}
        self._new: dict[str, tuple[str, str]] = {}

    def get(self, name: str, depends_on: Any, compute: Callable[[], Any]) -> Any:
        stamp = digest(_code(), depends_on)
        if self._known.get(name, ("", ""))[0] != stamp:
            self._known[name] = self._new[name] = stamp, json.dumps(compute(), allow_nan=False)
        return json.loads(self._known[name][1])

    def save(self) -> None:
        if self._store and self._new:
            self._store.keep_derived(self._protocol, self._new)
        self._new = {}


@functools.cache
def _code() -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
