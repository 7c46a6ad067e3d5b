from dataclasses import replace
from pathlib import Path

import click

from mmbench.cli.shared import query_options
from mmbench.errors import UsageError
from mmbench.leaderboard.query import Query
from mmbench.leaderboard.site import write_site
from mmbench.leaderboard.store import Store
from mmbench.storage.locations import database_path


@click.command("site")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@query_options
@click.option("--title", default="mmbench leaderboard", show_default=True)
def command(folder: Path, query: Query, db: str | None, title: str) -> None:
    """Write the leaderboard to DIR/index.html: one file, which needs no server and no network."""
    rows = replace(query, reported=True).rows(Store.if_there(path := database_path(db)))
    if all(row["reported"] for row in rows):
        raise UsageError(f"{path} has no results{' that pass these filters' * (query != Query())}.")
    click.echo(write_site(rows, folder, title))
