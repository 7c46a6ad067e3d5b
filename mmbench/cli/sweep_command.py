import os
from pathlib import Path

import click

from mmbench.cli.shared import db_option
from mmbench.console import note
from mmbench.engine.api import complete
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench.engine.suite import read_suite
from mmbench.errors import MMBenchError


@click.command("sweep")
@click.argument("suites", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--data", metavar="DIR", help="What a suite's `data` is relative to. Default: $MMBENCH_DATA, else here.")
@db_option
@click.option("--dry-run", is_flag=True, help="Check the names, options and data, and count the missing runs.")
def command(suites: tuple[Path, ...], data: str | None, db: str | None, dry_run: bool) -> None:
    """Run what the suites list, one job after another. A job that fails is reported, and the others go on."""
    root = Path(data or os.environ.get("MMBENCH_DATA") or ".").expanduser()
    requests = [request for path in suites for request in read_suite(path, root, db)]
    failed = 0
    for number, request in enumerate(requests, 1):
        label = f"[{number}/{len(requests)}] {_label(request)}"
        note(label)
        try:
            plan = make_plan(request)
            missing, total = len(plan.pending()), sum(len(job.seeds) for job in plan.jobs)
            if missing and not dry_run:
                complete(plan)
            click.echo(f"{label}: {missing} of {total} runs {'to do' if dry_run else 'were new'}")
        except Exception as error:  # a plugin's own fault must not end the sweep either
            failed += 1
            cause = error if isinstance(error, MMBenchError) else f"{type(error).__name__}: {error}"
            click.echo(f"{label}: failed. {cause}")
    if failed:
        raise MMBenchError(
            f"{failed} of {len(requests)} jobs failed. Running the sweep again does only what is missing."
        )


def _label(request: Request) -> str:
    settings = "".join(f" {name}={value}" for name, value in (request.settings or {}).items())
    return f"{', '.join(map(str, request.methods))} on {request.task}{settings}"
