"""A suite file: what to run, as methods x tasks x seeds x options."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from mmbench.engine.request import Request, flattened
from mmbench.errors import UsageError
from mmbench.options import Options, listed, setting
from mmbench.tasks.tabular import read_toml


class Group(Options):
    """One `[[jobs]]` table. The keys at the top of the file are the defaults of each."""

    tasks: Annotated[list[str], BeforeValidator(listed)] = Field(min_length=1)
    methods: Annotated[list[str], BeforeValidator(listed)] = Field(min_length=1)
    ablate: bool = False
    seeds: list[int] | None = None
    data: str | None = None
    backbone: str | None = None
    recipe: str | None = None
    checkpoints: Annotated[list[str], BeforeValidator(listed)] = Field(default_factory=list)
    init_from: Annotated[list[str], BeforeValidator(listed)] = Field(default_factory=list)
    limit: int | None = None
    accumulate: int = 1
    set: Annotated[dict[str, Any], BeforeValidator(flattened)] = Field(default_factory=dict)
    vary: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(flattened)] = Field(
        default_factory=dict
    )


def read_suite(path: Path, root: Path, db: str | Path | None) -> list[Request]:
    """A request for each task and combination of options. `data` is relative to `root`."""
    defaults = read_toml(path)
    tables = defaults.pop("jobs", [{}])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"In {path}, each group of jobs must begin with [[jobs]].")
    requests: list[Request] = []
    for number, table in enumerate(tables, 1):
        try:
            base, own = (Group.parse("jobs", {"tasks": "-", "methods": "-"} | each) for each in (defaults, table))
            merged = defaults | table | {"set": base.set | own.set, "vary": base.vary | own.vary}
            requests += _requests(Group.parse("jobs", merged), root, db)
        except UsageError as error:
            raise UsageError(f"{path}, group {number}: {error}") from error
    return requests


def _requests(group: Group, root: Path, db: str | Path | None) -> Iterator[Request]:
    for task, *values in itertools.product(group.tasks, *group.vary.values()):
        settings = group.set | dict(zip(group.vary, values, strict=True))
        yield Request(
            group.methods,
            task,
            data=group.data and root / Path(group.data.replace("{task}", task)).expanduser(),
            backbone=group.backbone,
            seeds=group.seeds,
            settings={name: setting(value) for name, value in settings.items()},
            limit=group.limit,
            db=db,
            with_arms=group.ablate,
            recipe=group.recipe,
            checkpoints=group.checkpoints,
            init_from=group.init_from,
            accumulate=group.accumulate,
        )
