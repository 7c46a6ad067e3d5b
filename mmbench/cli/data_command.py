import json
from pathlib import Path
from typing import Any

import click

from mmbench.cli.shared import data_options, json_option, seeds_of, settings_option, split_option
from mmbench.errors import UsageError, some_of


@click.group("data")
def command() -> None:
    """Check a dataset, or write out its ids and splits."""


@command.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@data_options
@split_option
@click.option("--seeds", callback=seeds_of, help="Those to draw shots for. Default: 0,1,2.")
def export(**arguments: Any) -> None:
    """Write the ids, inputs, splits and shots that outside code needs into DIR, as JSON Lines."""
    from mmbench.engine.external import export_data

    click.echo("\n".join(map(str, export_data(**arguments))))


@command.command()
@click.option("--task", required=True, help="See `mmbench list tasks`.")
@click.option("--data", metavar="PATH", help="The dataset. Default: $MMBENCH_DATA/TASK, else the hub.")
@settings_option
@json_option
def check(as_json: bool, **arguments: Any) -> None:
    """Report counts, missing and undecodable files, clips without sound, duplicates, and overlap between splits."""
    from mmbench.engine.data_check import check_data
    from mmbench.leaderboard.formats import plain

    report = check_data(**arguments)
    lines = [f"{report['task']}: {', '.join(f'{count:,} in {split}' for split, count in report['counts'].items())}"]
    for heading, own in report["findings"].items():
        lines.append(f"{heading.capitalize()} ({len(own):,}):\n  " + some_of(map(plain, own), 10, "\n  "))
    lines += [f"Note: {each}" for each in report["notes"]]
    lines += ["No missing or undecodable file, no duplicate and no overlap."] * (
        report["findings"].keys() <= {"non-standard"}
    )
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(lines))
    if not report["usable"]:
        raise UsageError("This data has faults that stop a run. --json lists every case.")
