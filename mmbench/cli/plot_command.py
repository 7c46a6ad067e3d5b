from dataclasses import replace
from pathlib import Path

import click

from mmbench.cli.shared import query_options
from mmbench.errors import UsageError
from mmbench.leaderboard.plot_files import write_plots
from mmbench.leaderboard.plots import PLOTS, plots_of
from mmbench.leaderboard.query import Query
from mmbench.leaderboard.store import Store
from mmbench.leaderboard.tables import groups
from mmbench.storage.locations import database_path

_EPILOG = """\b
intervals    each row's score with its 95% interval
controls     each method minus its controls
domains      the gain over the main control on each test set (GAPL's gain by domain)
cost         score against trained parameters, and against training time
robustness   fusion scores under noise
gap, volume  retrieval recall against the modality gap, and against the volume of true pairs"""


@click.command("plot", epilog=_EPILOG)
@click.argument("kind", type=click.Choice(list(PLOTS)), metavar="KIND")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@query_options
@click.option("--metric", metavar="NAME", help="Default: the task's main metric.")
def command(kind: str, output: Path, query: Query, db: str | None, metric: str | None) -> None:
    """Draw stored results into OUTPUT (.pdf, .png or .svg), and write the plotted data to OUTPUT.csv.

    Partial and development runs are left out, unless there are no others.
    """
    rows = query.rows(Store.if_there(database_path(db)))
    plots = [
        replace(plot, title=f"{group.title}\n{plot.title}")
        for group in groups([row for row in rows if not row["partial"]] or rows)
        for plot in plots_of(kind, group.labelled, metric or group.rows[0]["main_metric"])
    ]
    if not plots:
        raise UsageError(
            f"No such result in {database_path(db)} has what a {kind} plot shows. See `mmbench plot --help`."
        )
    click.echo(f"Wrote {output} and {write_plots(plots, output)}.")
