"""`mmbench.evaluate` and `mmbench.ablate`. The command line goes through the same `complete`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from mmbench.console import is_main_process, launched_processes, note
from mmbench.engine.choices import MethodLike
from mmbench.engine.jobs import Job
from mmbench.engine.option_files import with_option_file
from mmbench.engine.plan import Plan, make_plan
from mmbench.engine.request import Request
from mmbench.garbage import without_collecting
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.records import Row, Run
from mmbench.specs import TaskSpec

References = str | Path | Sequence[str | Path]


def evaluate(
    method: MethodLike | Sequence[MethodLike],
    task: str | TaskSpec,
    *,
    data: str | Path | None = None,
    backbone: str | Path | None = None,
    seeds: Iterable[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    options: str | Path | None = None,
    limit: int | None = None,
    db: str | Path | None = None,
    force: bool = False,
    with_arms: bool = False,
    recipe: str | None = None,
    checkpoint: References = (),
    init_from: References = (),
    split: Literal["val", "test"] | None = None,
    max_steps: int | None = None,
    predictions: str | Path | None = None,
    log_with: str | Sequence[str] = (),
    accumulate: int = 1,
    save_every: float = 60,
) -> list[Row]:
    """Train and score methods on a task, store the runs, and return a row for each method.

    A method is a name such as `"gram:cosine"`, a subclass of a family's method class, or a `MethodSpec`. `settings` has
    the keys of `--set`, such as `{"task.frames": 2}`, and `with_arms` adds each method's controls. The others are the
    options of `mmbench eval`. Runs already in the database are reused unless `force` is set.
    """
    arguments = {name: value for name, value in locals().items() if name not in ("method", "options", "checkpoint")}
    several = {"methods": method, "checkpoints": checkpoint, "init_from": init_from, "log_with": log_with}
    arguments |= {name: as_list(value) for name, value in several.items()}
    arguments["seeds"] = None if seeds is None else list(seeds)
    return complete(make_plan(Request(**with_option_file(options, arguments))))


def ablate(method: MethodLike, task: str | TaskSpec, **arguments: Any) -> list[Row]:
    """`evaluate` a method beside all its controls."""
    return evaluate(method, task, with_arms=True, **arguments)


def complete(plan: Plan) -> list[Row]:
    """Do the runs that are missing and return the rows. Only the main process gets them."""

    def keep(job: Job, run: Run) -> None:
        # A run that is repeated only for its predictions leaves the stored one as it is.
        if plan.request.force or run.seed not in plan.done(job):
            plan.store.add(plan.protocol, job.entry, run)
        elif plan.request.predictions and not any(map(run.scores_as, plan.store.runs(job.entry))):
            note(f"These predictions of {job.entry.method} do not score as its stored run does. --force replaces that.")

    for message in plan.notes:
        note(message)
    if (pending := plan.pending()) or launched_processes() > 1:
        with without_collecting():
            from mmbench.engine.execute import execute

        execute(plan, pending, keep)
        if is_main_process():
            Board.stored(plan.store, plan.protocol).rows()  # derived now, so that the leaderboard need not wait
    else:
        note(f"Every run is already in {plan.store.path}; --force repeats them.")
    return plan.rows() if is_main_process() else []


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
