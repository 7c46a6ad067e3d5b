from typing import Any

import click

from mmbench.cli.shared import data_options, db_option, debug_option, json_option, seeds_of, split_option


@click.command("score")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--name", required=True, help="What the tables call these predictions.")
@data_options
@split_option
@click.option("--seeds", callback=seeds_of, help="Default: as in names such as a-seed3.csv, else 0, 1, 2 and so on.")
@click.option("--deterministic", is_flag=True, help="The one file stands for every seed, so that its row is ranked.")
@click.option("--backbone", metavar="NAME", help="Rank it in this backbone's table alone. Default: in every one.")
@db_option
@json_option
@debug_option
def command(files: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Score predictions made elsewhere, a FILE for each seed, and store them as a row that is marked external."""
    from mmbench.engine.external import score
    from mmbench.leaderboard.formats import render

    click.echo(render(score(files=files, **arguments), "json" if as_json else "table"))
