"""The options and the work that `eval` and `ablate` share."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from mmbench.cli.shared import (
    Command,
    data_options,
    db_option,
    debug_option,
    json_option,
    names_of,
    seeds_of,
    split_option,
    with_options,
)
from mmbench.console import is_main_process, launched_processes
from mmbench.specs import BackboneSpec, MethodSpec

if TYPE_CHECKING:
    from mmbench.engine.request import Request

CHECKPOINT_HELP = "Weights that are already trained: their task, protocol, tag or id in the database, or their files."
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


def request_options(command: Command) -> Command:
    """The options that name a result."""
    return with_options(
        command,
        click.option(
            "--method",
            "methods",
            multiple=True,
            shell_complete=names_of(MethodSpec),
            help="A method, method:arm, tag or id. May be repeated.",
        ),
        partial(data_options, task_required=False),
        click.option(
            "--backbone",
            metavar="ID",
            shell_complete=names_of(BackboneSpec),
            help="A name, hub id or folder. Default: the task's own.",
        ),
        click.option("--options", metavar="FILE", help="A TOML file of options. The command line comes before it."),
        click.option(
            "--recipe", type=click.Choice(["paper"]), help="The method's published encoders, budget and options."
        ),
        click.option("--checkpoint", "checkpoints", multiple=True, metavar="FROM", help=CHECKPOINT_HELP),
        click.option(
            "--init-from", multiple=True, metavar="FROM", help="Fine-tune weights, named as for --checkpoint."
        ),
        click.option(
            "--max-steps", type=int, metavar="N", help="Stop training early; unranked, and by default on val."
        ),
        db_option,
    )


def request_of(options: str | None, **arguments: Any) -> Request:
    # Imported here so that --help needs no database library.
    from mmbench.engine.option_files import with_option_file
    from mmbench.engine.request import Request

    return Request(**with_option_file(options, arguments))


def running_command(name: str, description: str, with_arms: bool) -> click.Command:
    @click.command(name, help=description, epilog=_EPILOG)
    @request_options
    @split_option
    @click.option("--seeds", callback=seeds_of, help="Default: 0,1,2, or those of the checkpoint.")
    @click.option("--processes", type=click.IntRange(1, 64), default=1, metavar="N", help="Processes on this machine.")
    @click.option("--force", is_flag=True, help="Repeat runs that are already stored.")
    @click.option("--predictions", metavar="DIR", help="Write each run's predictions there, as `score` reads them.")
    @click.option("--log-with", multiple=True, type=click.Choice(["tensorboard", "wandb"]), help="Also log there.")
    @click.option("--accumulate", type=int, default=1, metavar="N", help="Take each batch in N parts, to save memory.")
    @click.option(
        "--save-every", type=click.FloatRange(0), default=60, metavar="SECONDS", help="For resuming. Default: 60."
    )
    @json_option
    @debug_option
    def command(processes: int, as_json: bool, **arguments: Any) -> None:
        from mmbench.cli.launch import run_on_processes
        from mmbench.engine.api import complete
        from mmbench.engine.plan import make_plan
        from mmbench.leaderboard import formats, tables

        plan = make_plan(request_of(**arguments, with_arms=with_arms))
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
