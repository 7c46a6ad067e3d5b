"""A unit is what one worker does at a time. Its folder holds its order, its state and its log."""

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from mmbench.engine.plan import Plan
from mmbench.engine.request import Request
from mmbench.storage.atomic import write_atomically
from mmbench.storage.hashing import digest, file_digests, read_memo

SNAPSHOT = "snapshot.db"  # a copy of the database, for units that name checkpoints or tags

State = Literal["queued", "running", "done", "failed"]
Work = tuple[Request, list[tuple[str, int]]]  # the entry and seed of each run that is wanted of a request


@dataclass(frozen=True)
class Unit:
    folder: Path

    @classmethod
    def create(
        cls, root: Path, suite: Path, label: str, work: Sequence[Work], reads_results: bool, encodes: bool = False
    ) -> Unit:
        """The same work always has the same folder."""
        unit = cls(root / digest(encodes, [runs for _, runs in work])[:12])
        order = {
            "suite": str(suite.resolve()),
            "label": label,
            "encodes": encodes,
            "reads_results": reads_results,
            "work": [[asdict(request), runs] for request, runs in work],
            "code": core_digest(),
            "directory": str(Path.cwd()),
        }
        write_atomically(unit.folder / "order.json", json.dumps(order, default=str).encode())
        unit.set_state("queued")
        (unit.folder / "slurm.json").unlink(missing_ok=True)
        return unit

    @functools.cached_property
    def order(self) -> dict[str, Any]:
        return read_memo(self.folder / "order.json")

    @property
    def work(self) -> list[Work]:
        return [(Request(**request), [(key, seed) for key, seed in runs]) for request, runs in self.order["work"]]

    @property
    def runs(self) -> list[tuple[str, int]]:
        """Those that it will give results for."""
        return [] if self.order["encodes"] else [run for _, runs in self.work for run in runs]

    @property
    def is_open(self) -> bool:
        return self.state["state"] in ("queued", "running")

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def state(self) -> dict[str, Any]:
        """With `state`, and any `error` and `slurm` id. The submitter and the worker write a file each."""
        return {"state": "queued"} | read_memo(self.folder / "state.json") | read_memo(self.folder / "slurm.json")

    def set_state(self, state: State, error: str = "") -> None:
        write_atomically(self.folder / "state.json", json.dumps({"state": state, "error": error}).encode())

    def set_slurm_id(self, job: str) -> None:
        write_atomically(self.folder / "slurm.json", json.dumps({"slurm": job}).encode())


def sweep_folder(database: Path) -> Path:
    return database.absolute().with_name(f"{database.name}.sweep")


def result_path(root: Path, key: str, seed: int) -> Path:
    return root / "results" / f"{key}-seed{seed}.json"


def units_in(root: Path) -> list[Unit]:
    """Oldest first."""
    orders = sorted(root.glob("*/order.json"), key=lambda path: path.stat().st_mtime_ns)
    return [unit for path in orders if (unit := Unit(path.parent)).order]


def trainings(plan: Plan, pending: Sequence[tuple[int, int]]) -> Iterator[tuple[str, list[tuple[str, int]]]]:
    """The missing runs with a label, in groups that share one training, as a method and its test-time arms do."""
    groups: dict[str, list[tuple[int, int]]] = {}
    for index, seed in pending:
        groups.setdefault(plan.jobs[index].weights_name(seed), []).append((index, seed))
    for group in groups.values():
        entries, seed = [plan.jobs[index].entry for index, _ in group], group[0][1]
        label = ", ".join(entry.method for entry in entries) + f", seed {seed}" * (not entries[0].deterministic)
        yield label, [(entry.key, seed) for entry in entries]


def core_digest() -> str:
    """Of mmbench's own source. A plugin's is part of each entry's key."""
    package = Path(__file__).parents[1]
    found = file_digests(package.rglob("*.py"))
    return digest(sorted((path.relative_to(package).as_posix(), value) for path, value in found.items()))
