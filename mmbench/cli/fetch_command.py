import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from mmbench.cli.shared import settings_option, suite_data_option
from mmbench.errors import UsageError


@click.command("fetch")
@click.argument("paths", metavar="[SUITE]...", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@suite_data_option
@click.option("--task", help="In place of a suite. --data is then its data.")
@click.option("--method", "methods", multiple=True, help="With --task: fetch these methods' models too.")
@click.option("--backbone", metavar="ID")
@click.option("--recipe", type=click.Choice(["paper"]))
@settings_option
@click.pass_context
def command(ctx: click.Context, paths: tuple[Path, ...], data: Path, task: str | None, **arguments: Any) -> None:
    """Download, unpack and check the data and models of suites or of one task, for nodes without a network.

    Those nodes need the same MMBENCH_CACHE and HF_HOME.
    """
    from mmbench.engine.external import opened_without_method
    from mmbench.engine.plan import make_plan
    from mmbench.engine.request import Request
    from mmbench.sweep.suite import read_suite

    if bool(paths) == bool(task):
        raise UsageError("Name suite files, or else a task with --task.")
    with tempfile.TemporaryDirectory() as scratch:
        db = Path(scratch) / "unused.db"
        steps = [step for path in paths for step in read_suite(path, data, db).steps]
        requests = [step.under(settings) for step in steps for settings in step.search or [{}]]
        if task:
            given = ctx.get_parameter_source("data") == click.core.ParameterSource.COMMANDLINE
            requests.append(Request(task=task, data=data if given else None, db=db, **arguments))
        for request in requests:
            if request.methods and not (request.checkpoints or request.init_from):
                jobs = make_plan(request).jobs
                models = {
                    each["backbone"]
                    for job in jobs
                    for each in (job.entry.conditions, *job.conditions.encoders.values())
                }
            else:  # a checkpoint's model is that of the job which trains it
                own = {key: value for key, value in (request.settings or {}).items() if key.startswith("task.")}
                opened_without_method(replace(request, settings=own, checkpoints=(), init_from=()))
                models = set()
            click.echo(f"Ready: {', '.join([str(request.task), *sorted(models - {''})])}")
