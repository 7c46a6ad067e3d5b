from dataclasses import replace
from pathlib import Path

import click

from mmbench.cli.shared import query_options
from mmbench.errors import UsageError
from mmbench.leaderboard.exchange import export_results
from mmbench.leaderboard.query import Query
from mmbench.leaderboard.store import Store
from mmbench.storage.locations import database_path


@click.command("export")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@query_options
@click.option("--newest", is_flag=True, help="Leave out entries that newer code has run again.")
def command(folder: Path, query: Query, db: str | None, newest: bool) -> None:
    """Write a JSON file for each stored entry into DIR, with all its runs and per-example scores."""
    store = Store.if_there(path := database_path(db))
    if not (counts := store and export_results(store, replace(query, superseded=not newest), folder)):
        raise UsageError(f"{path} has no results{' that pass these filters' * (query != Query())}.")
    click.echo(f"Files in {folder}: {counts['written']:,} written, {counts['unchanged']:,} unchanged.")
