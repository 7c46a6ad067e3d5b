import click

from mmbench.cli.shared import db_option, json_option
from mmbench.leaderboard.api import compare
from mmbench.leaderboard.cells import Table, estimate
from mmbench.leaderboard.formats import as_json as json_text
from mmbench.leaderboard.formats import for_terminal

_EPILOG = """\b
A bare name means the newest entry with default options. To pick another:
  mmbench compare 'gram lr=0.001' gram --task msrvtt
  mmbench compare 'gram modalities=video' 'gram modalities=video,audio' --task msrvtt
  mmbench compare 3f9c2ab1 gram --task msrvtt        (the start of a row's entry)"""


@click.command("compare", epilog=_EPILOG)
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option("--task", required=True)
@click.option("--metric", metavar="NAME", help="Default: the task's main metric.")
@db_option
@json_option
def command(first: str, second: str, task: str, metric: str | None, db: str | None, as_json: bool) -> None:
    """Say whether A is better than B on the same test examples, and name all else in which they differ."""
    found = compare(first, second, task, metric=metric, db=db)
    if as_json:
        click.echo(json_text(found))
        return
    sides, name = (found["a"], found["b"]), found["metric"]
    body = [
        [name, *(estimate(name, side) for side in sides)],
        ["seeds", *("-" if side["deterministic"] else ",".join(map(str, side["seeds"])) for side in sides)],
        ["entry", *(side["entry"][:8] for side in sides)],
        *([what, *values] for what, values in found["differs"].items()),
    ]
    differing = ", ".join(found["differs"])
    notes = [f"They also differ in: {differing}. The verdict is on all of it together."] if differing else []
    title = f"{task}: {found['verdict']}"
    click.echo(for_terminal([Table(title, ["", first, second], body, 3, notes, [found["sentence"]])]))
