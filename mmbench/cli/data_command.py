from pathlib import Path
from typing import Any

import click

from mmbench.cli.shared import data_options, seeds_of, split_option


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
