"""The options and the work that `eval` and `ablate` share."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from mmbench.cli.shared import db_option
from mmbench.console import is_main_process, launched_processes

CHECKPOINT_HELP = "Weights that are already trained: their task, protocol or entry in the database, or their files."
_EPILOG = """\b
Common settings:
  --set task.frames=2                   frames a clip
  --set task.modalities=video,audio     the modalities that methods get
  --set task.annotations=FOLDER         other splits of the same clips
  --set task.train=captions.jsonl       other training pictures, or WebDataset shards
  --set task.targets=all                ground on RefCOCO, RefCOCO+ and RefCOCOg
  --set task.standardise=true           scale fusion features by their training statistics
  --set task.shots=4                    training images a class
  --set method.tuning=lora              zero-shot, heads, lora or full
  --set backbone.precision=fp32
`mmbench list tasks NAME` and `mmbench list methods NAME` show them all."""


def _seeds(ctx: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(seed) for seed in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list such as 0,1,2.") from None


def settings_of(ctx: click.Context, parameter: click.Parameter, pairs: Sequence[str]) -> dict[str, str | None]:
    settings: dict[str, str | None] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} has no value. Write it as task.frames=2.")
        settings[key.strip()] = None if value.lower() in ("none", "null") else value
    return settings


def request_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that name a result."""
    options = [
        click.option("--method", "methods", multiple=True, help="A method or method:arm. May be repeated."),
        click.option("--task", required=True, help="See `mmbench list tasks`."),
        click.option("--data", metavar="PATH", help="The dataset. Default: $MMBENCH_DATA/TASK, else the hub."),
        click.option("--backbone", metavar="ID", help="A name, hub id or folder. Default: the task's own."),
        click.option(
            "--set", "settings", multiple=True, metavar="KEY=VALUE", callback=settings_of, help="May be repeated."
        ),
        click.option("--recipe", type=click.Choice(["paper"]), help="The method's published budget and options."),
        click.option("--checkpoint", "checkpoints", multiple=True, metavar="FROM", help=CHECKPOINT_HELP),
        click.option("--limit", type=int, metavar="N", help="Keep N test items, and mark the result partial."),
        db_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def running_command(name: str, description: str, with_arms: bool) -> click.Command:
    @click.command(name, help=description, epilog=_EPILOG)
    @request_options
    @click.option("--seeds", callback=_seeds, help="Default: 0,1,2, or those of the checkpoint.")
    @click.option("--processes", type=click.IntRange(1, 64), default=1, metavar="N", help="Processes on this machine.")
    @click.option("--force", is_flag=True, help="Repeat runs that are already stored.")
    @click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON.")
    def command(processes: int, as_json: bool, **arguments: Any) -> None:
        # Imported here so that --help needs no database library.
        from mmbench.cli.launch import run_on_processes
        from mmbench.engine.api import complete
        from mmbench.engine.plan import Request, make_plan
        from mmbench.leaderboard import formats, tables

        plan = make_plan(Request(**arguments, with_arms=with_arms))
        if processes > 1 and launched_processes() == 1 and plan.pending():
            raise SystemExit(run_on_processes(processes))
        rows = complete(plan)
        if not is_main_process():
            return
        if as_json:
            click.echo(formats.as_json(rows))
        else:
            shown = tables.result_tables(rows) + (tables.diagnostic_tables(rows) if with_arms else [])
            click.echo(formats.for_terminal(shown))

    return command
