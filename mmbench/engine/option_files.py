"""A run's options as a TOML file: read by `--options`, and written by `runs show --toml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic import Field

from mmbench.engine.request import SCOPES, flattened
from mmbench.errors import UsageError
from mmbench.leaderboard.records import Row
from mmbench.options import Options, setting
from mmbench.tasks.tabular import read_toml


class _File(Options):
    """`name` in a table says which task, method or backbone its other keys are for."""

    data: str | None = None
    seeds: list[int] | None = None
    limit: int | None = None
    recipe: str | None = None
    checkpoints: list[str] = Field(default_factory=list)
    init_from: list[str] = Field(default_factory=list)
    split: Literal["val", "test"] | None = None
    max_steps: int | None = None
    task: dict[str, Any] = Field(default_factory=dict)
    method: dict[str, Any] = Field(default_factory=dict)
    backbone: dict[str, Any] = Field(default_factory=dict)


def with_option_file(path: str | Path | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a `Request`. Whatever is `given` comes before the file."""
    arguments = dict(given)
    if path is not None:
        try:
            file = _File.parse("options", read_toml(Path(path))).model_dump()
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
        task, method, backbone = (file[scope].pop("name", None) for scope in SCOPES)
        settings = {key: setting(value) for key, value in flattened({s: file.pop(s) for s in SCOPES}).items()}
        file |= {"task": task and str(task), "methods": [str(method)] if method else [], "backbone": backbone}
        arguments |= {name: value for name, value in file.items() if arguments.get(name) in (None, (), [])}
        arguments["settings"] = settings | dict(given.get("settings") or {})
    if not arguments.get("task"):
        raise UsageError("Name a task, with --task. `mmbench list tasks` shows them.")
    return arguments


def options_as_toml(row: Row) -> str:
    """Every option is written out, so that a later change of a default does not change the run."""
    if not (request := row["runs"][0].get("request")) or row["external"]:
        raise UsageError(
            f"{row['method']} was scored from files, or ran before version 0.4, so its options are unknown."
        )
    names = {"task": row["task"], "method": row["method"], "backbone": request["backbone"]}
    options = {"task": request["task_options"], "method": row["options"], "backbone": request["backbone_options"]}
    file = {name: request[name] for name in _File.model_fields if name not in SCOPES and request.get(name)}
    file |= {} if row["deterministic"] else {"seeds": row["seeds"]}
    for scope in SCOPES:
        file[scope] = {"name": names[scope]} if names[scope] else {}
        file[scope] |= {key: "none" if value is None else value for key, value in options[scope].items()}
    return tomli_w.dumps(file)
