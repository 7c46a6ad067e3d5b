"""A suite file: what to run, as methods x tasks x seeds x options, and where."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from mmbench.engine.request import Request, flattened
from mmbench.errors import UsageError
from mmbench.leaderboard.cells import as_text
from mmbench.options import Options, listed, setting
from mmbench.tasks.tabular import read_toml

MOST_JOBS = 10_000

Names = Annotated[list[str], BeforeValidator(listed)]
Grid = Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(flattened)]


class Group(Options):
    """One `[[jobs]]` table. The keys at the top of the file are the defaults of each."""

    tasks: Names = Field(min_length=1)
    methods: Names = Field(min_length=1)
    ablate: bool = False
    seeds: list[int] | None = None
    data: str | None = None
    backbone: str | None = None
    recipe: str | None = None
    checkpoints: Names = Field(default_factory=list)
    init_from: Names = Field(default_factory=list)
    limit: int | None = None
    accumulate: int = 1
    save_every: float = Field(60, ge=0)
    log_with: Names = Field(default_factory=list)
    set: Annotated[dict[str, Any], BeforeValidator(flattened)] = Field(default_factory=dict)
    vary: Grid = Field(default_factory=dict)
    search: Grid = Field(default_factory=dict)


class Cluster(Options):
    """The `[slurm]` table."""

    partition: str | None = None
    account: str | None = None
    gpus: int = Field(0, ge=0, description="on each node, with a process for each")
    nodes: int = Field(1, ge=1)
    cpus: int = Field(4, ge=1, description="for each process")
    memory: str | None = None
    time: int = Field(240, ge=3, description="minutes; Slurm may warn a job 90 s before its limit")
    concurrency: int = Field(16, ge=1)
    requeues: int = Field(20, ge=0, description="how often a job goes on after its time limit")
    setup: list[str] = Field(default_factory=list, description="shell lines before each job")
    sbatch: dict[str, str | int] = Field(default_factory=dict, description="further options of sbatch")


@dataclass(frozen=True)
class Step:
    """One request of a suite. With a `search`, its options are first chosen on validation data."""

    request: Request
    search: Sequence[Mapping[str, Any]] = field(default_factory=list)

    @property
    def label(self) -> str:
        request = self.request
        return f"{', '.join(map(str, request.methods))} on {request.task}{settings_text(request.settings or {})}"

    def under(self, settings: Mapping[str, Any], **changes: Any) -> Request:
        return replace(self.request, settings={**(self.request.settings or {}), **settings}, **changes)


@dataclass(frozen=True)
class Suite:
    steps: Sequence[Step]
    cluster: Cluster | None


def settings_text(settings: Mapping[str, Any]) -> str:
    return "".join(f" {name}={as_text(value)}" for name, value in settings.items())


def read_suite(path: Path, root: Path, db: Path) -> Suite:
    """A step for each task and combination of options. `data` is relative to `root`."""
    defaults = read_toml(path)
    tables, slurm = defaults.pop("jobs", [{}]), defaults.pop("slurm", None)
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in [*tables, slurm or {}]):
        raise UsageError(
            f"In {path}, each group of jobs must begin with [[jobs]], and the cluster's settings with [slurm]."
        )
    steps: list[Step] = []
    for number, table in enumerate(tables, 1):
        try:
            base, own = (Group.parse("jobs", {"tasks": "-", "methods": "-"} | each) for each in (defaults, table))
            merged = (
                defaults | table | {key: getattr(base, key) | getattr(own, key) for key in ("set", "vary", "search")}
            )
            steps += itertools.islice(_steps(Group.parse("jobs", merged), root, db), MOST_JOBS + 1)
        except UsageError as error:
            raise UsageError(f"{path}, group {number}: {error}") from error
        if sum(len(step.search) + 1 for step in steps) > MOST_JOBS:
            raise UsageError(f"{path} has more than {MOST_JOBS:,} combinations of tasks and options.")
    return Suite(steps, None if slurm is None else Cluster.parse("slurm", slurm))


def _steps(group: Group, root: Path, db: Path) -> Iterator[Step]:
    if both := group.search.keys() & group.vary.keys():
        raise UsageError(f"{min(both)} is in both vary and search.")
    shared = group.model_dump(include={"backbone", "seeds", "limit", "recipe", "checkpoints", "init_from"})
    shared |= group.model_dump(include={"accumulate", "save_every", "log_with"})
    search = list(itertools.islice(_combinations(group.search), MOST_JOBS + 1)) if group.search else []
    for task in group.tasks:
        data = group.data and (root / Path(group.data.replace("{task}", task)).expanduser()).absolute()
        for varied in _combinations(group.vary):
            settings = {name: setting(value) for name, value in group.set.items()} | varied
            # Each method has a search of its own, so that all get the same effort.
            for methods in [[name] for name in group.methods] if search else [group.methods]:
                yield Step(
                    Request(methods, task, data, settings=settings, db=db, with_arms=group.ablate, **shared), search
                )


def _combinations(grid: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(grid, map(setting, values), strict=True)) for values in itertools.product(*grid.values()))
