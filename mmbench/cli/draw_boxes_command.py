from pathlib import Path
from typing import Any

import click

from mmbench.cli.running import request_of, request_options
from mmbench.console import note
from mmbench.errors import UsageError, unknown


@click.command("draw-boxes")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@request_options
@click.option("--seed", type=int, help="Default: the lowest that is stored.")
@click.option("--split", help="Only this test split.")
@click.option("--count", type=click.IntRange(1, 400), default=24, show_default=True, help="How many cases to draw.")
@click.option("--skip", type=click.IntRange(0), default=0, metavar="N", help="Begin after the N worst.")
def command(output: Path, seed: int | None, split: str | None, count: int, skip: int, **arguments: Any) -> None:
    """Draw a stored run's true and predicted boxes into OUTPUT (.png, .jpg or .pdf), worst cases first.

    Name the run with the options that `mmbench eval` had.
    """
    from mmbench.engine.plan import make_plan
    from mmbench.tasks.grounding.drawing import draw_sheet, worst_first
    from mmbench.tasks.grounding.scoring import unpacked
    from mmbench.tasks.grounding.task import GroundingTask

    if output.suffix.casefold() not in (".png", ".jpg", ".jpeg", ".pdf"):
        raise UsageError(f"The output should end in .png, .jpg or .pdf, but is {output}.")
    plan = make_plan(request_of(**arguments))
    if not isinstance(plan.task, GroundingTask) or len(plan.jobs) != 1:
        raise UsageError("Name one method and a grounding task.")
    (job,), stored = plan.jobs, plan.store.runs(plan.jobs[0].entry)
    if not (run := next((run for run in stored if seed in (None, run.seed)), None)):
        others = f"Its seeds are {[run.seed for run in stored]}." if stored else "Run `mmbench eval` with them first."
        raise UsageError(f"{plan.store.path} has no such run of {job.entry.method} with these options. {others}")
    predictions = unpacked(run.details["predictions"])
    if split not in (None, *predictions):
        raise unknown("split", str(split), predictions)
    cases = worst_first({name: own for name, own in predictions.items() if split in (None, name)}, plan.task.scenes)
    if not (shown := cases[skip : skip + count]):
        raise UsageError(f"There are only {len(cases):,} cases, so --skip {skip} leaves none.")
    places = f"{skip + 1:,} to {skip + len(shown):,} of {len(cases):,}"
    output.parent.mkdir(parents=True, exist_ok=True)
    draw_sheet(shown, f"{job.entry.method}, seed {run.seed}, on {plan.protocol.task}: {places}, worst first").save(
        output
    )
    note(f"Drew cases {places} into {output}.")
