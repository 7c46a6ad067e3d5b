import click

from mmbench import registry
from mmbench.console import note
from mmbench.leaderboard.formats import FORMATS, print_tables
from mmbench.leaderboard.rows import stored_rows
from mmbench.leaderboard.store import Store
from mmbench.leaderboard.suites import SUITE
from mmbench.leaderboard.tables import result_tables
from mmbench.storage.locations import database_path


@click.command("leaderboard")
@click.option("--task", help=f"Only this task, or {SUITE} for the summary of those datasets.")
@click.option("--db", metavar="PATH", help="The results database. Default: $MMBENCH_DB, else mmbench.db.")
@click.option("--format", "form", type=click.Choice(["table", *FORMATS]), default="table", show_default=True)
@click.option("--all", "superseded", is_flag=True, help="Also show entries that newer code has run again.")
def command(task: str | None, db: str | None, form: str, superseded: bool) -> None:
    """Print the stored results: one table for each protocol and backbone, best first."""
    path = database_path(db)
    rows = stored_rows(Store(path), task, superseded) if path.exists() else []
    if not rows:
        if task not in (None, SUITE):
            registry.installed().task(str(task))  # a misspelt name is an error
        note(f"No results{f' for {task}' if task else ''} in {path}. `mmbench eval` adds some.")
    if form == "table":
        print_tables(result_tables(rows))
    else:
        click.echo(FORMATS[form](rows))
