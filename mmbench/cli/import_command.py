from pathlib import Path

import click

from mmbench.cli.shared import db_option
from mmbench.leaderboard.exchange import OnConflict, import_results, result_paths
from mmbench.leaderboard.store import Store
from mmbench.storage.locations import database_path


@click.command("import")
@click.argument("places", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@db_option
@click.option(
    "--on-conflict",
    type=click.Choice(["error", "keep", "replace"]),
    default="error",
    show_default=True,
    help="For a run that is already stored with other scores.",
)
def command(places: tuple[Path, ...], db: str | None, on_conflict: OnConflict) -> None:
    """Check result files, or folders of them, and add their runs. One bad file stops the import before it begins."""
    counts = import_results(result_paths(places), lambda: Store(database_path(db)), on_conflict)
    others = "".join(f", {counts[fate]:,} {fate}" for fate in ("kept", "replaced") if counts[fate])
    click.echo(f"Runs in {database_path(db)}: {counts['added']:,} added, {counts['present']:,} already there{others}.")
