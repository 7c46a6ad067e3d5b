"""The time and the peak memory of one training step with 1,000 classes, on SigLIP.

python ci/bench_many_classes.py [METHOD...]
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from measuring import first_batch, measure, peak_mb, verdict
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench.runtime import Runtime

CLASSES, BATCH = 1000, 32


def build(method: str, data: Path) -> Callable[[], float]:
    settings = {"task.protocol": "few-shot", "task.views": 1}
    plan, runtime = make_plan(Request([method], "image-folder", data, settings=settings)), Runtime("auto")
    (job,) = plan.jobs
    session = plan.task.session(runtime, plan.backbone, [(job.conditions, job.options.needs())])
    trial = session.trial(job.spec.load(), job.options, job.conditions, 0)
    trial.model.to(runtime.device).train()
    batch = first_batch(trial)
    assert (len(batch.labels), len(batch.classes.names)) == (BATCH, CLASSES)

    def step() -> float:
        trial.model(batch).backward()
        return peak_mb()

    return step


def main(methods: list[str]) -> bool:
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        # Equal pictures are encoded once, which keeps the set-up short and leaves the step as it is.
        picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))
        for split, count in (("train", CLASSES), ("test", 1)):
            for label in range(count):
                (folder := Path(scratch, "data", split, f"thing number {label}")).mkdir(parents=True)
                picture.save(folder / "0.png")
        os.environ.update(MMBENCH_CACHE=scratch, MMBENCH_DB=f"{scratch}/results.db")
        for method in methods:
            seconds, _, peak = measure(build, method, Path(scratch, "data"), repeats=1)
            print(
                f"{method}: a step with {CLASSES:,} classes takes {seconds:.0f} s; the process peaks at {peak:,.0f} MB"
            )
            met.append(verdict("under 4 GB", peak < 4000))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:] or ["coop", "gapl"]))
