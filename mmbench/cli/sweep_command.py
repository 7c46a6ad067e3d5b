import json
from pathlib import Path

import click

from mmbench.cli.shared import db_option, debug_option, json_option, suite_data_option
from mmbench.errors import MMBenchError
from mmbench.storage.locations import database_path

_SUITE = click.Path(exists=True, dir_okay=False, path_type=Path)


class _RunByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(
            ctx, args if not args or args[0] in (*self.commands, "-h", "--help") else ["run", *args]
        )


@click.group("sweep", cls=_RunByDefault)
def command() -> None:
    """Run the jobs of suite files, here or on Slurm. `mmbench sweep SUITE.toml` is short for `sweep run SUITE.toml`."""


@command.command()
@click.argument("paths", metavar="SUITE...", nargs=-1, required=True, type=_SUITE)
@suite_data_option
@db_option
@click.option("--dry-run", is_flag=True, help="Check the names, options and data, and count the missing runs.")
@click.option(
    "--workers", type=click.IntRange(1, 256), metavar="N", help="Jobs at once here. Default: one for each GPU."
)
@click.option("--local", is_flag=True, help="Run here, although the suite has a [slurm] table.")
@click.option("--wait/--no-wait", default=True, help="Whether to stay until Slurm's jobs end. They go on either way.")
@debug_option
def run(
    paths: tuple[Path, ...], data: Path, db: str | None, dry_run: bool, workers: int | None, local: bool, wait: bool
) -> None:
    """Do what is missing of each SUITE. A job that fails is reported, and the others go on."""
    from mmbench.sweep.coordinator import Sweep
    from mmbench.sweep.schedule import standings
    from mmbench.sweep.slurm import require_slurm
    from mmbench.sweep.suite import read_suite

    database, failed = database_path(db).absolute(), 0
    suites = {path: read_suite(path, data, database) for path in paths}
    if not (local or dry_run) and any(suite.cluster for suite in suites.values()):
        require_slurm()
    for path, suite in suites.items():
        cluster = None if local else suite.cluster
        found = (
            standings(suite.steps) if dry_run else Sweep(path, suite, database, click.echo).run(cluster, workers, wait)
        )
        click.echo("\n".join(each.describe() for each in found))
        unfinished = dry_run or (cluster and not wait)
        failed += sum(bool(each.error) if unfinished else not each.is_done for each in found)
    if failed:
        raise MMBenchError(f"{failed:,} of the lines above are incomplete. The same command does only what is missing.")


@command.command()
@click.argument("paths", metavar="[SUITE]...", nargs=-1, type=_SUITE)
@db_option
@json_option
def status(paths: tuple[Path, ...], db: str | None, as_json: bool) -> None:
    """Each job's state and log. Results that are done reach the database when the sweep next runs."""
    from mmbench.leaderboard.cells import Table
    from mmbench.leaderboard.formats import for_terminal
    from mmbench.sweep.coordinator import statuses

    found = statuses(database_path(db), paths)
    body = [[each["label"], each["state"], each["slurm"] or "-", each["log"]] for each in found]
    errors = [f"{each['label']}: {each['error']}" for each in found if each["error"]]
    table = Table(f"Jobs for {database_path(db)}", ["job", "state", "slurm", "log"], body, 4, [], errors)
    click.echo(json.dumps(found, indent=2) if as_json else for_terminal([table]))
