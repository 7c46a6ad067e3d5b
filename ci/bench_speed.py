"""Times what users do, beside what they would use instead. It ends with a failure if a target is missed.

    python ci/bench_speed.py --data FOLDER [PART ...]

FOLDER holds datasets under their tasks' names, as MMBENCH_DATA does. `images` needs flickr8k, and `videos` and `study`
need msrvtt. Every command runs alone, in a process of its own, with a scratch cache and database.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import bench_attention
import bench_volume
from speed import catalogue, peers, repeats
from speed.bench import Bench

PARTS: dict[str, Callable[[Bench], bool]] = {
    "start": repeats.start_up,
    "images": partial(peers.retrieval, kind="image"),
    "videos": partial(peers.retrieval, kind="video"),
    "study": repeats.study,
    "seeds": repeats.seeds,
    "kernels": lambda bench: all([bench_volume.main(), bench_attention.main()]),
    "methods": catalogue.methods,
    "tasks": catalogue.tasks,
    "sizes": catalogue.sizes,
}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--model", default="google/siglip-base-patch16-224", help="a SigLIP's name or folder")
    parser.add_argument("--without", action="append", default=[], choices=["mteb", "clip_benchmark"])
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), metavar="VENV", help="made if it is absent")
    parser.add_argument(
        "--stand-ins", type=Path, metavar="FOLDER", help="keeps those of the part `sizes`, which take 17 GB"
    )
    arguments, met = parser.parse_args(), []
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"There is no part {min(unknown)}.")
    for name in arguments.parts or PARTS:
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            data, venv = arguments.data.resolve(), arguments.peers.absolute()
            stand_ins = arguments.stand_ins or Path(scratch, "stand-ins")
            met.append(PARTS[name](Bench(data, arguments.model, venv, arguments.without, stand_ins, Path(scratch))))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
