from pathlib import Path

import click

from mmbench.cli.shared import db_option
from mmbench.errors import UsageError
from mmbench.leaderboard.formats import as_latex, as_markdown
from mmbench.leaderboard.paper import paper_table
from mmbench.leaderboard.store import Store
from mmbench.storage.locations import database_path
from mmbench.tasks.tabular import read_toml


@click.command("table")
@click.argument("layout", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--format", "form", type=click.Choice(["latex", "markdown"]), default="latex", show_default=True)
@db_option
def command(layout: Path, form: str, db: str | None) -> None:
    """Print a paper's table, with the rows, names, citations and columns that the TOML file LAYOUT chooses."""
    if not (store := Store.if_there(database_path(db))):
        raise UsageError(f"There is no database at {database_path(db)}. See --db.")
    click.echo((as_latex if form == "latex" else as_markdown)([paper_table(read_toml(layout), store)]))
