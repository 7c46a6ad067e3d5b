"""`mmbench.evaluate` and `mmbench.ablate`. The command line goes through the same `complete`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmbench.console import is_main_process, launched_processes, note
from mmbench.engine.choices import MethodLike
from mmbench.engine.plan import Plan, Request, make_plan
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.records import Row
from mmbench.specs import TaskSpec


def evaluate(
    method: MethodLike | Sequence[MethodLike],
    task: str | TaskSpec,
    *,
    data: str | Path | None = None,
    backbone: str | Path | None = None,
    seeds: Iterable[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    limit: int | None = None,
    db: str | Path | None = None,
    force: bool = False,
    with_arms: bool = False,
    recipe: str | None = None,
    checkpoint: str | Path | Sequence[str | Path] = (),
) -> list[Row]:
    """Train and score methods on a task, store the runs, and return a row for each method.

    A method is a name such as `"gram:cosine"`, a subclass of a family's method class, or a `MethodSpec`. `settings` has
    the keys of `--set`, such as `{"task.frames": 2}`. Runs already in the database are reused unless `force` is set.
    `with_arms` adds each method's controls, and `recipe="paper"` takes the budget and options of a method's paper.
    `checkpoint` names weights to score in place of training. The seeds are 0, 1 and 2, or those of the checkpoint.
    """
    methods: Any = method if isinstance(method, list | tuple) else [method]
    chosen = None if seeds is None else list(seeds)
    checkpoints = [checkpoint] if isinstance(checkpoint, str | Path) else checkpoint
    request = Request(methods, task, data, backbone, chosen, settings, limit, db, force, with_arms, recipe, checkpoints)
    return complete(make_plan(request))


def ablate(method: MethodLike, task: str | TaskSpec, **arguments: Any) -> list[Row]:
    """`evaluate` a method beside all its controls."""
    return evaluate(method, task, with_arms=True, **arguments)


def complete(plan: Plan) -> list[Row]:
    """Do the runs that are missing and return the rows. Only the main process gets them."""
    for message in plan.notes:
        note(message)
    if plan.pending() or launched_processes() > 1:
        from mmbench.engine.execute import execute

        execute(plan)
        if is_main_process():
            Board.stored(plan.store, plan.protocol).rows()  # derived now, so that the leaderboard need not wait
    else:
        note(f"Every run is already in {plan.store.path}; --force repeats them.")
    return plan.rows() if is_main_process() else []
