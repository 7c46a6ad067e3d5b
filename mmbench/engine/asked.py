"""What a run was asked to do, kept so that it can be repeated. No path says more of its machine than a name."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from mmbench.engine.interfaces import Task
from mmbench.engine.jobs import Job
from mmbench.engine.request import Request

if TYPE_CHECKING:
    from mmbench.engine.plan import Plan


def asked_of(plan: Plan, job: Job) -> dict[str, Any]:
    request, own = plan.request, job.spec.options.model_fields
    settings = {} if request.init_from else {f"method.{name}": value for name, value in job.choice.preset.items()}
    settings |= {
        name: value
        for name, value in (request.settings or {}).items()
        if not name.startswith("method.") or name.removeprefix("method.").replace("-", "_") in own
    }
    return described(replace(request, settings=settings), plan.task) | portable(
        {"backbone_options": plan.backbone.options.model_dump(mode="json")}
    )


def described(request: Request, task: Task) -> dict[str, Any]:
    names = ("data", "backbone", "recipe", "checkpoints", "init_from", "limit", "split", "max_steps")
    found = {name: getattr(request, name) for name in names} | {"settings": request.settings or {}}
    found |= {"accumulate": request.accumulate} if request.accumulate > 1 else {}
    return portable(found | {"task_options": task.options.model_dump(mode="json")})


def portable(value: Any) -> Any:
    """An absolute path becomes relative to `MMBENCH_DATA` or the working folder, or else keeps only its name."""
    if isinstance(value, Mapping):
        return {name: portable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [portable(each) for each in value]
    if not isinstance(value, str | PurePath):
        return value if isinstance(value, int | float | None) else str(value)
    if not (path := Path(value)).is_absolute():
        return str(value)
    if isinstance(value, str) and ",/" in value:  # several paths in one setting
        return ",".join(map(portable, value.split(",")))
    roots = [Path(root).expanduser().absolute() for root in (os.environ.get("MMBENCH_DATA"), ".") if root]
    below = (path.relative_to(root) for root in roots if path.is_relative_to(root) and root != root.parent)
    return next(below, Path(path.name)).as_posix()
