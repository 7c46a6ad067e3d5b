"""What a run was asked to do, kept so that it can be repeated. No path says more of its machine than a name."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from mmbench.engine.jobs import Job

if TYPE_CHECKING:
    from mmbench.engine.plan import Plan


def asked_of(plan: "Plan", job: Job) -> dict[str, Any]:
    request, own = plan.request, job.spec.options.model_fields
    settings = {
        name: value
        for name, value in (request.settings or {}).items()
        if not name.startswith("method.") or name.removeprefix("method.").replace("-", "_") in own
    }
    return _portable(
        {
            "data": request.data,
            "backbone": request.backbone,
            "recipe": request.recipe,
            "checkpoints": list(request.checkpoints),
            "limit": request.limit,
            "settings": settings,
            "task_options": plan.task.options.model_dump(mode="json"),
            "backbone_options": plan.backbone.options.model_dump(mode="json"),
        }
    )


def _portable(value: Any) -> Any:
    """An absolute path becomes relative to `MMBENCH_DATA` or the working folder, or else keeps only its name."""
    if isinstance(value, Mapping):
        return {name: _portable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_portable(each) for each in value]
    if not isinstance(value, str | PurePath):
        return value if isinstance(value, int | float | None) else str(value)
    if not (path := Path(value)).is_absolute():
        return str(value)
    if isinstance(value, str) and ",/" in value:  # several paths in one setting
        return ",".join(map(_portable, value.split(",")))
    roots = [Path(root).expanduser().absolute() for root in (os.environ.get("MMBENCH_DATA"), ".") if root]
    below = (path.relative_to(root) for root in roots if path.is_relative_to(root) and root != root.parent)
    return next(below, Path(path.name)).as_posix()
