"""Content hashes, and facts about files that are remembered until the file changes."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mmbench.storage.atomic import build_folder_once, write_atomically
from mmbench.storage.locations import cache_folder

# A file this young could change again without its timestamps moving.
_SETTLE_NS = 2_000_000_000
_SUMS = "checksums.json"
_MOST_WORKERS = 8
_MOST_AT_ONCE = 64  # files for one worker
_FILES_FOR_PROCESSES = 200
_UNKNOWN = (None, None)
_as_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def digest(*parts: Any) -> str:
    """A hash of JSON values that is the same on every machine."""
    return xxhash.xxh3_128_hexdigest(_as_json(parts).encode())


def marks_of(digests: Iterable[str]) -> np.ndarray:
    """Eight bytes of each hash: enough to tell whether a model has seen a file, among many millions."""
    return np.array([int(each[:15], 16) for each in digests], dtype=np.int64)


def among(hashes: Sequence[tuple[str, str]], marks: np.ndarray) -> list[str]:
    """The ids whose hashes have one of these marks."""
    seen = np.isin(marks_of(each for _, each in hashes), marks)
    return sorted({name for (name, _), found in zip(hashes, seen, strict=True) if found})


def file_digest(path: Path) -> str:
    state = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            state.update(chunk)
    return state.hexdigest()


def file_digests(paths: Iterable[Path]) -> dict[Path, str]:
    return memoised("digest", file_digest, paths)


def memoised(fact: str, compute: Callable[[Path], Any], paths: Iterable[Path], slow: bool = False) -> dict[Path, Any]:
    """`compute(path)`, a JSON value, for each path. It is computed again only if the file has changed.

    `slow` says that it keeps the interpreter busy, so that many files are better shared among processes.
    """
    by_folder: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in paths:
        name = (whole := str(path)).rpartition(os.sep)[2]
        by_folder[whole.removesuffix(name)][name] = path
    facts, outdated, settled = {}, [], time.time_ns() - _SETTLE_NS
    for folder, files in by_folder.items():
        # One memo for each folder, replaced whole: a lost update only costs the work again.
        memo_path = cache_folder("memo") / f"{digest(fact, str(Path(folder).absolute()))}.json"
        memo, stale = _folder_memo(memo_path), []
        for name, path in files.items():
            if (known := memo.get(name, _UNKNOWN))[0] == (stamp := _stamp(folder + name)):
                facts[path] = known[1]
            else:
                stale.append((name, path, stamp))
        if stale:
            outdated.append((memo_path, stale))
    try:
        facts.update(_computed(compute, [path for _, stale in outdated for _, path, _ in stale], slow))
    finally:  # keep the finished work on Ctrl-C or a broken file
        for memo_path, stale in outdated:
            keep = {name: [stamp, facts[path]] for name, path, stamp in stale if path in facts and stamp[0] < settled}
            if keep:
                write_atomically(memo_path, json.dumps(_folder_memo(memo_path) | keep).encode())
    return facts


def _computed(compute: Callable[[Path], Any], paths: list[Path], slow: bool) -> Iterator[tuple[Path, Any]]:
    """Many files go to the workers in bundles, since handing one over takes as long as hashing it."""
    size, cores = min(_MOST_AT_ONCE, 1 + len(paths) // _MOST_AT_ONCE), min(_MOST_WORKERS, os.process_cpu_count() or 1)
    bundles = dict(enumerate(batched(paths, size, strict=False)))

    def work(number: int) -> list[Any]:
        return [*map(compute, bundles[number])]

    if slow and len(paths) >= _FILES_FOR_PROCESSES and cores > 1:
        from mmbench.side_by_side import can_fork, side_by_side  # a repeated command does without multiprocessing

        shares = [range(first, len(bundles), cores) for first in range(cores)] if can_fork() else []
        for number, found in side_by_side(work, shares, cores):
            yield from zip(bundles.pop(number), found, strict=True)
    with ThreadPoolExecutor(cores) as pool:
        for bundle, found in zip(bundles.values(), pool.map(work, bundles), strict=True):
            yield from zip(bundle, found, strict=True)


def _folder_memo(path: Path) -> dict[str, Any]:
    """A dataset's splits often share a folder, whose memo is then parsed only once."""
    try:
        return _parsed_memo(path, *_stamp(str(path)))
    except FileNotFoundError:
        return {}


@lru_cache(maxsize=2)
def _parsed_memo(path: Path, *stamp: int) -> dict[str, Any]:
    return read_memo(path)


def read_memo(path: Path) -> dict[str, Any]:
    """A memo's content. One that is absent or damaged is empty."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}


def _stamp(path: str) -> list[int]:
    # ctime notices a replacement that kept the size and the modification time.
    status = os.stat(path)  # noqa: PTH116
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def build_checked_folder(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`build_folder_once` for files that no protocol's fingerprint covers. If one is damaged, all are made anew."""

    def contents(of: Path) -> dict[str, str]:
        return {path.name: value for path, value in file_digests(p for p in of.iterdir() if p.name != _SUMS).items()}

    def fill_and_sum(draft: Path) -> None:
        fill(draft)
        write_atomically(draft / _SUMS, json.dumps(contents(draft)).encode())

    return build_folder_once(folder, fill_and_sum, lambda: contents(folder) == read_memo(folder / _SUMS))
