"""Content hashes, and facts about files that are remembered until the file changes."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mmbench.storage.atomic import build_folder_once, write_atomically
from mmbench.storage.locations import cache_folder

# A file this young could change again without its timestamps moving.
_SETTLE_NS = 2_000_000_000
_SUMS = "checksums.json"


def digest(*parts: Any) -> str:
    """A hash of JSON values that is the same on every machine."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def marks_of(digests: Iterable[str]) -> np.ndarray:
    """Eight bytes of each hash: enough to tell whether a model has seen a file, among many millions."""
    return np.array([int(each[:15], 16) for each in digests], dtype=np.int64)


def among(hashes: Sequence[tuple[str, str]], marks: np.ndarray) -> list[str]:
    """The ids whose hashes have one of these marks."""
    seen = np.isin(marks_of(each for _, each in hashes), marks)
    return sorted({name for (name, _), found in zip(hashes, seen, strict=True) if found})


def file_digest(path: Path) -> str:
    state = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            state.update(chunk)
    return state.hexdigest()


def file_digests(paths: Iterable[Path]) -> dict[Path, str]:
    return memoised("digest", file_digest, paths)


def memoised(fact: str, compute: Callable[[Path], Any], paths: Iterable[Path]) -> dict[Path, Any]:
    """`compute(path)`, a JSON value, for each path. It is computed again only if the file has changed."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_folder[path.parent].append(path)
    facts = {}
    with ThreadPoolExecutor(4) as pool:
        for folder, files in by_folder.items():
            # One memo for each folder, replaced whole: a lost update only costs the work again.
            memo_path = cache_folder("memo") / f"{digest(fact, str(folder.absolute()))}.json"
            memo = read_memo(memo_path)
            settled = time.time_ns() - _SETTLE_NS
            stamps = {path: _stamp(path) for path in files}
            stale = [path for path in files if memo.get(path.name, [None])[0] != stamps[path]]
            fresh = dict(zip(stale, pool.map(compute, stale), strict=True))
            facts.update({path: fresh[path] if path in fresh else memo[path.name][1] for path in files})
            if keep := {path.name: [stamps[path], fresh[path]] for path in stale if stamps[path][0] < settled}:
                write_atomically(memo_path, json.dumps(memo | keep).encode())
    return facts


def read_memo(path: Path) -> dict[str, Any]:
    """A memo's content. One that is absent or damaged is empty."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _stamp(path: Path) -> list[int]:
    # ctime notices a replacement that kept the size and the modification time.
    status = path.stat()
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def build_checked_folder(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`build_folder_once` for files that no protocol's fingerprint covers. If one is damaged, all are made anew."""

    def contents(of: Path) -> dict[str, str]:
        return {path.name: value for path, value in file_digests(p for p in of.iterdir() if p.name != _SUMS).items()}

    def fill_and_sum(draft: Path) -> None:
        fill(draft)
        write_atomically(draft / _SUMS, json.dumps(contents(draft)).encode())

    return build_folder_once(folder, fill_and_sum, lambda: contents(folder) == read_memo(folder / _SUMS))
