"""`mmbench.check_data`: a dataset's audit, and whatever else would stop a run on it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmbench.engine.external import plain_conditions
from mmbench.engine.plan import read_task, task_spec
from mmbench.engine.request import Request, by_scope
from mmbench.errors import UsageError
from mmbench.specs import TaskSpec
from mmbench.tasks.audit import FAULTS, audit


def check_data(
    task: str | TaskSpec, *, data: str | Path | None = None, settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The report that `mmbench data check --json` prints. Files that cannot be read at all raise `UsageError`."""
    request = Request([], task, data)
    opened = read_task(request, spec := task_spec(request), by_scope(settings or {})["task"])
    report = audit(opened.inventory())
    findings = report["findings"]
    try:
        opened.arrange()
        if deviations := list(opened.protocol([plain_conditions(opened)]).deviations):
            findings["non-standard"] = deviations
    except UsageError as error:
        if not findings.keys() & set(FAULTS):
            findings["refused"] = [str(error)]
    return {"task": spec.name, "usable": not findings.keys() & set(FAULTS), **report, "notes": opened.notes}
