"""Interrupts runs at random points, starts them again, and compares each result with that of an undisturbed run.

    python ci/soak_resume.py [KILLS [SEED]]

Most are `kill -9`, from within encoding, a training step, the writing of a file, or the database's transaction. Others
are Ctrl-C, a full disk, and a checkpoint or cache file that is damaged before the next start.
"""

import itertools
import multiprocessing
import os
import pkgutil
import random
import resource
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from mmbench import registry
from mmbench.leaderboard.store import Store

JOBS = [
    ("gram:dam", "demo-retrieval", ["method.tuning=heads", "method.matching_width=64"]),
    ("mult", "demo-fusion", ["method.layers=1", "task.select=best"]),
    ("mach-jepa", "demo-grounding", []),
    ("promptsrc", "demo-base-to-novel", ["task.views=fresh"]),
    ("holistic", "demo-captions", []),
]
# Where a run is struck: a function, and the most calls that may pass first.
PLACES = {
    "encoding": ("mmbench.backbones.frozen:encode_parts", 4),
    "training": ("mmbench.engine.training:Training._step", 4),
    "writing": ("os:fsync", 8),
    "storing": ("mmbench.leaderboard.store:reduce_scores", 3),
}
# In this order, since each gets further than the one before.
BLOWS = ["kill encoding", "fill disk", "kill writing", "kill training", "interrupt training", "kill storing"]
LIBRARIES = ["torch._dynamo", "mmbench.engine.execute", "mmbench.cli", "mmbench.tasks.retrieval.session"]


def attempt(arguments: list[str], folder: Path, blow: str, seed: int) -> None:
    from mmbench.backbones import frozen
    from mmbench.cli import main

    os.environ["MMBENCH_CACHE"] = str(folder / "cache")
    with (folder / "output.txt").open("w") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    frozen._FLUSH_ROWS = 4  # so that part of the encoding is kept
    if blow == "fill disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))  # less than any database
    elif blow:
        how, place = blow.split()
        strike(*PLACES[place], signal.SIGKILL if how == "kill" else signal.SIGINT, seed)
    main([*arguments, "--db", str(folder / "results.db")])


def strike(target: str, most: int, blow: int, seed: int) -> None:
    module, _, path = target.partition(":")
    *parents, name = path.split(".")
    owner, calls = pkgutil.resolve_name(f"{module}:{'.'.join(parents)}"), itertools.count()
    original, chosen = getattr(owner, name), random.Random(seed).randrange(most)
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def struck(*given: Any, **named: Any) -> Any:
        if next(calls) == chosen:
            os.kill(os.getpid(), blow)
        return original(*given, **named)

    setattr(owner, name, struck)


def run(arguments: list[str], folder: Path, blow: str = "", seed: int = 0) -> bool:
    """Whether it finished."""
    process = multiprocessing.get_context("forkserver").Process(target=attempt, args=(arguments, folder, blow, seed))
    process.start()
    process.join()
    output = (folder / "output.txt").read_text()
    if "Traceback" in output or "--debug" in output or (process.exitcode and not blow):
        raise SystemExit(f"After {blow or 'no blow'}, the run ended badly:\n{output}")
    return not process.exitcode


def result(folder: Path) -> list[np.ndarray]:
    store = Store(folder / "results.db")
    (protocol,) = store.protocols()
    (found,) = store.runs(*store.entries(protocol))
    steps = sum('"loss"' in line for path in store.logs_folder.iterdir() for line in path.read_text().splitlines())
    return [np.array([steps, *found.details["training"]["loss"]]), *(each.values for each in found.scores.values())]


def damage(folder: Path, rng: random.Random) -> str:
    kinds = "*.weights/*.resume", "cache/*features/*/*.safetensors", "cache/*datasets/*/*.steps"
    paths = [rng.choice(found) for kind in kinds if (found := sorted(folder.glob(kind)))]
    for path in paths:
        content = bytearray(path.read_bytes())
        content[len(content) // 2 : len(content) // 2 + 256] = rng.randbytes(256)
        path.write_bytes(content)
    return ", ".join(path.suffix for path in paths)


def main(wanted: int = 20, seed: int = 0) -> None:
    multiprocessing.set_forkserver_preload(LIBRARIES)
    rng, kills = random.Random(seed), 0
    for turn, (method, task, settings) in enumerate(itertools.cycle(JOBS)):
        sizes = [f"task.{key}={value}" for key, value in (registry.installed().task(task).quick or {}).items()]
        arguments = f"eval --method {method} --task {task} --seeds {turn} --save-every 0".split()
        arguments += [f"--set={each}" for each in (*sizes, "task.epochs=4", "task.select=last", *settings)]
        with tempfile.TemporaryDirectory() as scratch:
            calm, rough = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
            run(arguments, calm)
            history = []
            for blow in BLOWS:
                if blow != "kill encoding" or any(calm.glob("cache/*features/*")):
                    if run(arguments, rough, blow, rng.randrange(1 << 30)):
                        break
                    history.append(blow)
                    history += [f"damage {damage(rough, rng)}"] if blow == "interrupt training" and turn % 2 else []
            run(arguments, rough)
            for first, second in zip(result(calm), result(rough), strict=True):
                np.testing.assert_allclose(second, first, rtol=1e-5, atol=1e-5)
            assert not [*rough.glob("*.weights/*.resume")]
        kills += sum(each.startswith("kill") for each in history)
        print(f"{method} on {task} ended as if undisturbed, after: {'; '.join(history)}", flush=True)
        if kills >= wanted:
            break
    print(f"{kills} kills changed no result.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
