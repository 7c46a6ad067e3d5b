"""How long one task's table takes to print from a database of 100,000 runs.

They are those of 100 tasks, each with 200 entries of five seeds on 1,000 test examples.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mmbench.leaderboard.records import Entry, Examples, Protocol, Run, Scores
from mmbench.leaderboard.store import Store

TASKS, ENTRIES, SEEDS, EXAMPLES = 100, 200, 5, 1000
CONDITIONS = {
    "backbone": "b",
    "revision": "r",
    "encoders": {},
    "tuning": "heads",
    "modalities": [],
    "preprocessing": {},
}


def fill(store: Store) -> None:
    rng, examples = (
        np.random.default_rng(0),
        {"texts": Examples(list(map(str, range(EXAMPLES))), list(range(EXAMPLES)))},
    )
    for task in range(TASKS):
        protocol = Protocol(f"task{task}", "retrieval", 1, {}, "t2v_r1", EXAMPLES, {}, False, False, [], examples)
        for number in range(ENTRIES):
            hits = 100.0 * (rng.random((SEEDS, EXAMPLES)) < rng.uniform(0.3, 0.6))
            runs = [Run(seed, {"t2v_r1": Scores("texts", "rate", own)}) for seed, own in enumerate(hits)]
            store.add(protocol, Entry(protocol.key, f"method{number}", CONDITIONS, {}, {}, "", 1, False), *runs)


def seconds(*words: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mmbench", *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        fill(store := Store(Path(scratch) / "many.db"))
        first, *later = (seconds("leaderboard", "--task", "task50", "--db", str(store.path)) for _ in range(6))
    print(
        f"{TASKS * ENTRIES * SEEDS:,} runs; a table of {ENTRIES} rows: {statistics.median(later):.2f} s (target: 1 s)"
    )
    print(f"Before its intervals and ranks were derived, which eval and import do: {first:.2f} s")
    return statistics.median(later) <= 1


if __name__ == "__main__":
    sys.exit(not main())
