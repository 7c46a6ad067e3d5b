"""What a user asks for, from the command line, from Python or from a TOML file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from mmbench.engine.choices import MethodLike
from mmbench.errors import UsageError, unknown
from mmbench.specs import TaskSpec

DEFAULT_SEEDS = (0, 1, 2)
SCOPES = ("task", "method", "backbone")
TRACKERS = ("tensorboard", "wandb")


@dataclass(frozen=True)
class Request:
    methods: Sequence[MethodLike]
    task: str | TaskSpec
    data: str | Path | None = None
    backbone: str | Path | None = None
    seeds: Sequence[int] | None = None
    settings: Mapping[str, Any] | None = None
    limit: int | None = None
    db: str | Path | None = None
    force: bool = False
    with_arms: bool = False
    recipe: str | None = None
    checkpoints: Sequence[str | Path] = ()
    init_from: Sequence[str | Path] = ()
    split: Literal["val", "test"] | None = None
    max_steps: int | None = None
    # These change how a run is carried out, and not what it is.
    predictions: str | Path | None = None
    log_with: Sequence[str] = ()
    accumulate: int = 1
    save_every: float = 60

    def check(self) -> None:
        check_seeds(DEFAULT_SEEDS if self.seeds is None else self.seeds)
        for name in ("limit", "max_steps", "accumulate"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UsageError(f"The {name.replace('_', '-')} must be at least 1, but got {value}.")
        if self.split not in (None, "val", "test"):
            raise unknown("split", str(self.split), ["val", "test"])
        if self.checkpoints and (self.recipe or self.init_from or self.max_steps):
            other = "--recipe" if self.recipe else "--init-from" if self.init_from else "--max-steps"
            raise UsageError(f"--checkpoint scores weights that are already trained, so {other} has no part in it.")
        for name in self.log_with:
            if name not in TRACKERS:
                raise unknown("tracker", name, TRACKERS)
            if not find_spec(name):
                raise UsageError(f"--log-with {name} needs that package: pip install {name}")


def check_seeds(seeds: Sequence[int]) -> None:
    if not seeds or len(set(seeds)) < len(seeds) or not all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds):
        raise UsageError(f"Seeds must be different whole numbers from 0 to {2**32 - 1}, but got {list(seeds)}.")


def by_scope(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    scopes: dict[str, dict[str, Any]] = {scope: {} for scope in SCOPES}
    for name, value in settings.items():
        scope, _, key = name.partition(".")
        if scope not in scopes or not key:
            raise UsageError(f"The setting {name!r} must start with task., method. or backbone., as in task.frames.")
        scopes[scope][key.replace("-", "_")] = value
    return scopes


def flattened(table: Any) -> Any:
    """TOML reads `task.frames = 2` as a table in a table. Settings have it as one name."""
    if not isinstance(table, Mapping):
        return table
    nested = {
        name: value if name in SCOPES and isinstance(value, Mapping) else {"": value} for name, value in table.items()
    }
    return {f"{name}.{key}".rstrip("."): value for name, values in nested.items() for key, value in values.items()}
