"""Time and peak memory of whole commands, as their jobs grow to ten times the usual size.

Retrieval ranks up to 50,000 texts against 10,000 pictures with `tiny`. Fusion has up to 200,000 samples.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from measuring import whole_command

MOST_MB = 4000


def pictures(folder: Path, count: int) -> list[str]:
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), dtype=np.uint8)).save(folder / f"{number}.png")
        captions = [" ".join(f"w{word}" for word in rng.integers(5000, size=8)) for _ in range(5)]
        rows.append(json.dumps({"id": number, "image": f"{number}.png", "caption": captions}))
    (folder / "manifest.jsonl").write_text("\n".join(rows))
    return ["--method", "zero-shot", "--task", "retrieval", "--backbone", "tiny", "--data", str(folder)]


def sequences(folder: Path, count: int) -> list[str]:
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.random((count, 20, width), "f") for name, width in (("text", 32), ("audio", 16), ("vision", 16))
    }
    splits = np.array(["train"] * 8 + ["valid", "test"])[np.arange(count) % 10]
    np.savez(folder / "own.npz", allow_pickle=False, split=splits, labels=rng.integers(4, size=count), **arrays)
    settings = ["--set=task.epochs=1", "--set=method.hidden=16", "--set=task.batch_size=128", "--seeds=0"]
    return ["--method", "late-fusion", "--task", "fusion", "--data", str(folder / "own.npz"), *settings]


def measured(arguments: list[str], folder: Path) -> tuple[float, float]:
    environment = {"MMBENCH_CACHE": str(folder / "cache"), "MMBENCH_DB": str(folder / "results.db")}
    return whole_command([sys.executable, "-m", "mmbench", "eval", *arguments], environment)[:2]


def main() -> bool:
    met = True
    for make, usual in ((pictures, 1000), (sequences, 20_000)):
        found = []
        for count in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as scratch:
                found.append(measured(make(Path(scratch), count), Path(scratch)))
            print("{:,} {}: {:.1f} s, {:,.0f} MB".format(count, make.__name__, *found[-1]), flush=True)
        met &= found[1][0] <= 10 * found[0][0] and found[1][1] < MOST_MB
    return met


if __name__ == "__main__":
    sys.exit(not main())
