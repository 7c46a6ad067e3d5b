import shlex
from pathlib import Path

import click

from mmbench.scaffold import FAMILIES, write_plugin


@click.command("new-plugin")
@click.argument("name")
@click.option("--family", type=click.Choice(list(FAMILIES)), required=True)
@click.option("--output", type=click.Path(path_type=Path), metavar="DIR", help="Default: a new folder called NAME.")
def command(name: str, family: str, output: Path | None) -> None:
    """Write an installable package with a working method called NAME, a control for it, and a test."""
    write_plugin(name, family, folder := output or Path(name))
    place = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    steps = (
        f"pip install -e {place}",
        f"mmbench check {name}",
        f"mmbench ablate --method {name} --task {FAMILIES[family][0]}",
    )
    click.echo("\n  ".join([f"Wrote {folder}. Next:", *steps]))
