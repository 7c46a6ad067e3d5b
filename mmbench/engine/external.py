"""`mmbench.score` and `mmbench.export_data`: for predictions that some other program makes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from mmbench import registry
from mmbench.console import note
from mmbench.engine import ENGINE_VERSION
from mmbench.engine.api import as_list
from mmbench.engine.asked import described, portable
from mmbench.engine.interfaces import Conditions, Task
from mmbench.engine.plan import open_task, protocol_of, task_spec
from mmbench.engine.request import DEFAULT_SEEDS, Request, by_scope, check_seeds
from mmbench.errors import UsageError
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.records import EXTERNAL, Entry, Protocol, Row, Run
from mmbench.leaderboard.store import Store
from mmbench.specs import MethodSpec, TaskSpec
from mmbench.storage.hashing import digest, file_digest
from mmbench.storage.locations import database_path
from mmbench.tasks.predictions import write_lines

_CAVEAT = "external predictions; mmbench saw neither the model nor its training data and budget"


def score(
    name: str,
    task: str | TaskSpec,
    files: str | Path | Sequence[str | Path],
    *,
    data: str | Path | None = None,
    seeds: Iterable[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    limit: int | None = None,
    split: Literal["val", "test"] | None = None,
    backbone: str | None = None,
    deterministic: bool = False,
    db: str | Path | None = None,
) -> list[Row]:
    """Score a file of predictions for each seed, store the runs, and return their row in a list, as `evaluate` does."""
    paths = [Path(each).expanduser() for each in as_list(files)]
    by_seed = dict(zip(_seeds(paths, seeds, deterministic), paths, strict=True))
    if not name.strip():
        raise UsageError("Give the predictions a name, with --name.")
    request = Request([], task, data, backbone, None, settings, limit, db, split=split)
    opened, protocol = opened_without_method(request)
    sums = {seed: file_digest(path) for seed, path in by_seed.items()}
    runs = [_run(opened, request, seed, path, sums[seed]) for seed, path in by_seed.items()]
    if len(set(sums.values())) < len(sums):
        note("Some of these files are equal, so the interval shows no variation between their seeds.")
    for message in opened.notes:
        note(message)
    store = Store(database_path(db))
    earlier = store.entries(protocol)
    revisions = {each.conditions["backbone"]: each.conditions["revision"] for each in earlier}
    revision = revisions.get(backbone or "", backbone and f"{EXTERNAL}-{digest(backbone)[:8]}")
    conditions = Conditions(backbone or "", revision or "", {}, "", "zero-shot", [], {}, 0).as_dict() | {
        "tuning": EXTERNAL
    }
    options, source = {"deterministic": deterministic}, f"{EXTERNAL}-{digest(sums)}"
    entry = Entry(protocol.key, name.strip(), conditions, options, {}, source, ENGINE_VERSION, deterministic)
    entry = _joined(entry, earlier, sums, store)
    stored = store.seeds(entry)
    if new := [run for run in runs if run.seed not in stored]:
        store.add(protocol, entry, *new)
    if any((spec.name, spec.family) == (name, protocol.family) for spec in registry.installed().all(MethodSpec)):
        note(f"{name} is also an installed method. In `compare`, this row is '{name} tuning={EXTERNAL}'.")
    return Board.stored(store, protocol, superseded=True).rows_of([(entry, sorted(store.seeds(entry)))])


def export_data(
    task: str | TaskSpec, folder: str | Path, *, seeds: Iterable[int] | None = None, **arguments: Any
) -> list[Path]:
    """Write the ids, splits and shots as JSON Lines. `data`, `settings`, `limit` and `split` are as for `score`."""
    request = Request([], task, seeds=list(DEFAULT_SEEDS if seeds is None else seeds), **arguments)
    opened, _ = opened_without_method(request)
    for message in opened.notes:
        note(message)
    tables = {
        Path(folder).expanduser() / f"{k}.jsonl": rows
        for k, rows in opened.answers().questions(request.seeds or ()).items()
    }
    if taken := [path for path in tables if path.exists()]:
        raise UsageError(f"{taken[0]} exists, and may be data of your own. Name a new folder.")
    for path, rows in tables.items():
        write_lines(path, rows)
    return list(tables)


def opened_without_method(request: Request) -> tuple[Task, Protocol]:
    """The task, and the protocol that a method would meet."""
    request.check()
    scopes = by_scope(request.settings or {})
    if scopes["method"] or scopes["backbone"]:
        raise UsageError("No method or backbone runs here, so only task.* can be set.")
    task = open_task(request, task_spec(request), scopes["task"])
    return task, protocol_of(request, task, [plain_conditions(task)])


def plain_conditions(task: Task) -> Conditions:
    """Those of an untrained method that reads the modalities which the user named, or else the first."""
    modalities = task.modalities if getattr(task.options, "modalities", None) else task.modalities[:1]
    return Conditions("", "", {}, "", "zero-shot", modalities, {}, 0)


def _seeds(paths: Sequence[Path], given: Iterable[int] | None, deterministic: bool) -> list[int]:
    """Those given, else those in names such as run-seed3.csv, else 0, 1, 2 and so on."""
    if absent := [str(path) for path in paths if not path.is_file()]:
        raise UsageError(f"There is no file {absent[0]}.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("A file is given twice, which would count one run as two.")
    named = [int(found[1]) for path in paths if (found := re.search(r"seed[-_= ]?(\d+)", path.stem, re.IGNORECASE))]
    seeds = list(given if given is not None else named if len(named) == len(paths) else range(len(paths)))
    if len(seeds) != len(paths) or (deterministic and len(paths) > 1):
        raise UsageError("Give one file for each seed, and only one for a deterministic method.")
    check_seeds(seeds)
    return [0] if deterministic else seeds


def _run(task: Task, request: Request, seed: int, path: Path, checksum: str) -> Run:
    outcome = task.answers().mark(path)
    details = {
        "training": None,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "notes": list(task.notes),
        "request": described(request, task) | {"files": [portable(path)]},
        "checksum": checksum,
        "caveat": _CAVEAT,
    }
    return Run(seed, outcome.scores, outcome.diagnostics, {**outcome.details, **details})


def _joined(entry: Entry, earlier: Sequence[Entry], sums: Mapping[int, str], store: Store) -> Entry:
    """New seeds join the newest entry of that name. Other predictions for one of its seeds begin a new entry."""
    alike = [each for each in earlier if replace(each, source_hash=entry.source_hash).key == entry.key]
    if not alike:
        return entry
    if all(sums.get(seed, own["checksum"]) == own["checksum"] for seed, own in store.details(alike[-1]).items()):
        return alike[-1]
    note(f"{entry.method} had other predictions for these seeds. They stay as {alike[-1].key[:8]}, under --all.")
    return replace(entry, source_hash=f"{entry.source_hash}-{len(alike)}")
