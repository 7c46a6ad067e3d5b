"""The one process of a sweep that touches the database: it plans, hands out units, and stores what they wrote."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmbench.console import note
from mmbench.errors import UsageError
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.result_files import read_result
from mmbench.leaderboard.store import Store
from mmbench.sweep import slurm
from mmbench.sweep.local import Workers
from mmbench.sweep.schedule import Standing, make_units, standings
from mmbench.sweep.suite import Cluster, Suite
from mmbench.sweep.units import SNAPSHOT, Unit, sweep_folder, units_in

_POLL_SECONDS = 10


class Sweep:
    def __init__(self, path: Path, suite: Suite, database: Path, report: Callable[[str], None]) -> None:
        self.path, self.suite, self.database, self._report = path, suite, database, report
        self.root = sweep_folder(database)
        self._tried: set[tuple[str, int]] = set()  # a run that fails is not tried again by the same command

    def run(self, cluster: Cluster | None, workers: int | None, wait: bool) -> list[Standing]:
        """Until nothing more can begin. Without `wait`, Slurm's jobs are left to themselves."""
        found: list[Standing] = []
        with self._alone(), Workers(workers) as local:
            while True:
                # In this order, so that a job which ends in between is never taken for lost.
                queued = in_queue(self.root)
                self._ingest()
                found = standings(self.suite.steps, found)
                held = {run for unit in queued for run in unit.runs}
                encoding, running = make_units(found, self.root, self.path, self._tried | held)
                self._tried |= held | {run for unit in running for run in unit.runs}
                own = [unit for unit in queued if unit.order["suite"] == str(self.path.resolve())]
                if any(unit.order["reads_results"] for unit in running):
                    self._snapshot()
                if cluster:
                    slurm.submit(running, cluster, slurm.submit(encoding, cluster, []))
                if cluster and (running or own):
                    note(f"Submitted {len(encoding + running):,} jobs; {len(own):,} were already with Slurm.")
                if not (running or own) or (cluster and not wait):
                    break
                self._follow([*own, *encoding, *running] if cluster else own)
                for units in () if cluster else (encoding, running):
                    self._ended(local.run(units), len(units))
            for protocol in {plan.protocol.key: plan.protocol for each in found for plan in each.plans}.values():
                if (board := Board.stored(Store(self.database), protocol)).listed:
                    board.rows()  # derived now, so that the leaderboard need not wait
        return found

    def _follow(self, units: Sequence[Unit]) -> None:
        def ending() -> Iterator[Unit]:
            left = list(units)
            while left:
                time.sleep(_POLL_SECONDS)
                states = slurm.queue_states()
                yield from (unit for unit in left if unit.state.get("slurm") not in states)
                left = [unit for unit in left if unit.state.get("slurm") in states]

        self._ended(ending(), len(units))

    def _ended(self, units: Iterator[Unit], count: int) -> None:
        for number, unit in enumerate(units, 1):
            self._ingest()
            state = status_of(unit, {}, False)
            cause = "" if state["state"] == "done" else f". {state['error']} Log: {unit.log}".replace("  ", " ")
            self._report(f"[{number}/{count}] {state['label']}: {state['state']}{cause}")

    def _ingest(self) -> None:
        """A file is removed once its run is stored. A damaged one is set aside, and its run is then missing again."""
        for path in sorted((self.root / "results").glob("*.json"), key=lambda path: path.stat().st_mtime_ns):
            try:
                result = read_result(path)
            except UsageError as error:
                note(f"Not stored: {error}")
                path.replace(path.with_suffix(".damaged"))
                continue
            Store(self.database).add(result.protocol, result.entry, *result.runs, created=result.created)
            path.unlink()

    def _snapshot(self) -> None:
        draft = self.root / f"{SNAPSHOT}.partial"
        with closing(sqlite3.connect(self.database)) as source, closing(sqlite3.connect(draft)) as copy:
            source.backup(copy)
        draft.replace(self.root / SNAPSHOT)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.root / "lock", timeout=0):
                yield
        except Timeout:
            raise UsageError(
                f"Another sweep is writing to {self.database}. Name several suites in one command."
            ) from None


def in_queue(root: Path) -> list[Unit]:
    """The units that Slurm still holds."""
    states = _queue_states(units := units_in(root))
    return [unit for unit in units if unit.is_open and unit.state.get("slurm") in states]


def _queue_states(units: Sequence[Unit]) -> dict[str, str]:
    return slurm.queue_states() if any(unit.is_open and "slurm" in unit.state for unit in units) else {}


def statuses(database: Path, suites: Sequence[Path]) -> list[dict[str, Any]]:
    root, wanted = sweep_folder(database), {str(path.resolve()) for path in suites}
    units = [unit for unit in units_in(root) if not wanted or unit.order["suite"] in wanted]
    states = _queue_states(units)
    try:
        with FileLock(root / "lock", timeout=0) if units else nullcontext():
            sweeping = False
    except Timeout:
        sweeping = True
    return [status_of(unit, states, sweeping) for unit in units]


def status_of(unit: Unit, queue: dict[str, str], sweeping: bool) -> dict[str, Any]:
    """One that says that it is under way, while nothing is running it, was interrupted."""
    state = {"error": "", "slurm": None} | unit.state
    if unit.is_open and not (sweeping and not state["slurm"]):
        state["state"] = queue.get(state["slurm"] or "", "interrupted")
    return {"label": unit.order["label"], **state, "log": str(unit.log)}
