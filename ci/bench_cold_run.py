"""Where a cold `mmbench eval` spends its time, and what the commands that need no model cost.

Usage: python ci/bench_cold_run.py --method zero-shot --task msrvtt --data FOLDER [other options of eval]

Time inside the towers would include any wait for a busy core, which flatters the share. So the same batches
then run again with nothing else going on, and that bare time is reported too.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measuring import verdict


def timed_eval(report: Path, arguments: list[str]) -> None:
    """The command itself, with a clock around every tower call."""
    import torch

    from mmbench.backbones.towers import Tower
    from mmbench.cli import main

    calls: list[tuple[Any, tuple[Any, ...], bool, float]] = []
    inputs_of_shape: dict[Any, tuple[Any, ...]] = {}

    def clocked(tower: Any, *inputs: Any) -> Any:
        started = time.perf_counter()
        output = torch.nn.Module.__call__(tower, *inputs)
        sample = inputs_of_shape.setdefault((id(tower), inputs[0].shape), inputs)
        calls.append((tower, sample, torch.is_autocast_enabled("cpu"), time.perf_counter() - started))
        return output

    Tower.__call__ = clocked  # type: ignore[method-assign]
    main(["eval", *arguments], standalone_mode=False)
    finished = time.time()
    started = time.perf_counter()
    for tower, inputs, autocast, _ in calls:
        with torch.no_grad(), torch.autocast("cpu", enabled=autocast):
            tower.forward(*inputs)
    bare = time.perf_counter() - started
    report.write_text(json.dumps({"finished": finished, "forward": sum(call[3] for call in calls), "bare": bare}))


def without_torch(label: str, *arguments: str) -> bool:
    command = [sys.executable, "-m", "mmbench", *arguments]
    times = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    imports = subprocess.run(command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True, text=True)
    modules = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    return verdict(
        f"{label} takes {sorted(times)[2]:.2f} s and imports no torch", "click" in modules and "torch" not in modules
    )


def main(arguments: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {
            "MMBENCH_CACHE": f"{scratch}/cache",
            "MMBENCH_DB": f"{scratch}/results.db",
            "CUDA_VISIBLE_DEVICES": "",
        }
        report, started = Path(scratch, "report.json"), time.time()
        subprocess.run([sys.executable, __file__, "--child", str(report), *arguments], check=True)
        times = json.loads(report.read_text())
        total = times["finished"] - started
        print(
            f"Cold run: {total:.1f} s. Its forward passes alone: {times['bare']:.1f} s ({times['bare'] / total:.1%})."
        )
        return all(
            [
                verdict(
                    f"{times['forward'] / total:.1%} in the forward pass (target 90%)", times["forward"] >= 0.9 * total
                ),
                without_torch("the same command again", "eval", *arguments),
                without_torch("mmbench leaderboard", "leaderboard"),
                without_torch("mmbench --help", "--help"),
            ]
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        timed_eval(Path(sys.argv[2]), sys.argv[3:])
    else:
        sys.exit(not main(sys.argv[1:]))
