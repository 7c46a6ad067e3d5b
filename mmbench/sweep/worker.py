"""Carries out one unit. It never opens the results database, whose locks are not safe across machines."""

import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from mmbench.console import is_main_process, launched_processes, note
from mmbench.engine.jobs import Job
from mmbench.engine.plan import Plan, make_plan
from mmbench.engine.request import Request
from mmbench.errors import MMBenchError, explained
from mmbench.leaderboard.records import Run, timestamp
from mmbench.leaderboard.result_files import Result, encode
from mmbench.storage.atomic import write_atomically
from mmbench.sweep.units import SNAPSHOT, Unit, core_digest, result_path


def work_on(folder: Path) -> None:
    """A failure is written to the unit's state and log. With several processes it is also raised, to end the others."""
    unit = Unit(folder)
    os.chdir(unit.order["directory"])
    with _output_to(unit.log):
        try:
            if is_main_process():
                unit.set_state("running")
            note(f"{timestamp(datetime.now(UTC))[:19]} {unit.order['label']}")
            _do(unit)
        except Exception as error:
            traceback.print_exc()
            unit.set_state("failed", explained(error).removesuffix(" --debug shows the traceback."))
            if launched_processes() > 1:
                raise
        else:
            if is_main_process():
                unit.set_state("done")


def _do(unit: Unit) -> None:
    from mmbench.engine.execute import encode_features, execute

    root = unit.folder.parent
    for request, runs in unit.work:
        with _plan_apart(request, root / SNAPSHOT if unit.order["reads_results"] else None) as plan:
            index = {job.entry.key: number for number, job in enumerate(plan.jobs)}
            if unit.order["code"] != core_digest() or any(key not in index for key, _ in runs):
                raise MMBenchError("The code, model or data changed after this job was submitted. Run the sweep again.")

            def keep(job: Job, run: Run, plan: Plan = plan) -> None:
                result = Result(plan.protocol, job.entry, [run], timestamp(datetime.now(UTC)))
                write_atomically(result_path(root, job.entry.key, run.seed), encode(result))

            wanted = [(index[key], seed) for key, seed in runs if not result_path(root, key, seed).exists()]
            if unit.order["encodes"]:
                encode_features(plan, wanted)
            else:
                execute(plan, wanted, keep)


@contextmanager
def _plan_apart(request: Request, snapshot: Path | None) -> Iterator[Plan]:
    """On a database of this process's own. Weights and logs still go beside the real one."""
    with tempfile.TemporaryDirectory() as scratch:
        own = Path(scratch) / "own.db"
        for kind in ("weights", "logs"):
            (real := Path(f"{request.db}.{kind}")).mkdir(exist_ok=True)
            Path(f"{own}.{kind}").symlink_to(real)
        if snapshot:
            shutil.copyfile(snapshot, own)
        yield make_plan(replace(request, db=own))


@contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """By the file descriptors, so that what compiled code prints is kept too."""
    streams = sys.stdout, sys.stderr
    saved = [os.dup(stream.fileno()) for stream in streams]
    with path.open("ab") as log:
        for stream in streams:
            os.dup2(log.fileno(), stream.fileno())
    try:
        yield
    finally:
        for stream, copy in zip(streams, saved, strict=True):
            stream.flush()
            os.dup2(copy, stream.fileno())
            os.close(copy)
