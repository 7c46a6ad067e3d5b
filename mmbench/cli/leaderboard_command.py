import click

from mmbench import registry
from mmbench.cli.shared import query_options
from mmbench.console import note
from mmbench.errors import unknown
from mmbench.leaderboard.averages import SUITE
from mmbench.leaderboard.formats import FORMATS, render
from mmbench.leaderboard.query import Query
from mmbench.leaderboard.store import Store
from mmbench.specs import TaskSpec
from mmbench.storage.locations import database_path


@click.command("leaderboard", epilog=f"--task {SUITE} gives the summary of those datasets.")
@query_options
@click.option("--format", "form", type=click.Choice(FORMATS), default="table", show_default=True)
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="These columns in place of the usual ones.")
@click.option("--scores-only", is_flag=True, help="Leave out the tables of gains, robustness and cost.")
@click.option("--average", is_flag=True, help="The mean over the named tasks, for methods that have them all.")
@click.option("--reported", is_flag=True, help="Also show the figures from papers, apart.")
@click.option("--all", "superseded", is_flag=True, help="Also show entries that newer code has run again.")
def command(query: Query, db: str | None, form: str, metrics: tuple[str, ...], scores_only: bool) -> None:
    """Print the stored results: one table for each protocol and backbone, best first."""
    path = database_path(db)
    rows = query.rows(Store.if_there(path), with_runs=form == "json")
    if not query.average:  # a misspelt name is an error
        for task in set(query.tasks) - {row["task"] for row in rows} - {SUITE}:
            registry.installed().task(task)
    families = {spec.family for spec in registry.installed().all(TaskSpec)} | {row["family"] for row in rows}
    for family in set(query.families) - families:
        raise unknown("family", family, families)
    known = {name for row in rows for name in row["metrics"]}
    for metric in set(metrics) - known if rows else ():
        raise unknown("metric", metric, known)
    if not rows:
        wanted = f" for {', '.join(query.tasks)}" if query.tasks else ""
        filtered = " pass these filters" * (query != Query(query.tasks))
        note(f"No results{wanted} in {path}{filtered}. `mmbench eval` adds some.")
    if text := render(rows, form, metrics, scores_only):
        click.echo(text)
