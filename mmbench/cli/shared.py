"""Options that several commands take."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from mmbench import registry
from mmbench.options import setting
from mmbench.specs import MethodSpec, Spec, TaskSpec

Command = Callable[..., None]

db_option = click.option("--db", metavar="PATH", help="The results database. Default: $MMBENCH_DB, else mmbench.db.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def seeds_of(ctx: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(seed) for seed in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list such as 0,1,2.") from None


def _settings_of(ctx: click.Context, parameter: click.Parameter, pairs: Sequence[str]) -> dict[str, str | None]:
    settings: dict[str, str | None] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} has no value. Write it as task.frames=2.")
        settings[key.strip()] = setting(value)
    return settings


def names_of(kind: type[Spec]) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """For the shell's completion. A method's arms are among its names."""

    def complete(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
        specs = registry.installed().all(kind)
        names = {f"{spec.name}:{arm.name}" for spec in specs for arm in getattr(spec, "arms", ())}
        return sorted(name for name in names | {spec.name for spec in specs} if name.startswith(start))

    return complete


def _note_debugging(ctx: click.Context, parameter: click.Parameter, given: bool) -> None:
    ctx.meta["mmbench.debug"] = given or is_debugging()


def is_debugging() -> bool:
    return click.get_current_context().meta.get("mmbench.debug", False)


settings_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", callback=_settings_of, help="May be repeated."
)
split_option = click.option(
    "--split", type=click.Choice(["val", "test"]), help="val leaves the test set alone, unranked."
)
suite_data_option = click.option(
    "--data",
    type=click.Path(path_type=Path),
    envvar="MMBENCH_DATA",
    default=".",
    metavar="DIR",
    help="What a suite's `data` is relative to. Default: $MMBENCH_DATA, else here.",
)
debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_note_debugging, help="Show the traceback of any error."
)


def data_options(command: Command, task_required: bool = True) -> Command:
    """The options that decide a protocol."""
    return with_options(
        command,
        click.option(
            "--task", required=task_required, shell_complete=names_of(TaskSpec), help="See `mmbench list tasks`."
        ),
        click.option("--data", metavar="PATH", help="The dataset. Default: $MMBENCH_DATA/TASK, else the hub."),
        settings_option,
        click.option("--limit", type=int, metavar="N", help="Keep N test items, and mark the result partial."),
    )


def with_options(command: Command, *options: Callable[[Command], Command]) -> Command:
    return functools.reduce(lambda decorated, option: option(decorated), reversed(options), command)


def query_options(command: Command) -> Command:
    """The filters of stored results. The command gets them as one `query`."""

    @functools.wraps(command)
    def with_query(**arguments: Any) -> None:
        from mmbench.leaderboard.query import Query

        own = {field.name: arguments.pop(field.name) for field in fields(Query) if field.name in arguments}
        command(query=Query(**own), **arguments)

    several = functools.partial(click.option, multiple=True)
    return with_options(
        with_query,
        several(
            "--task",
            "tasks",
            metavar="NAME",
            shell_complete=names_of(TaskSpec),
            help="Only these tasks. Every filter may be repeated.",
        ),
        several("--family", "families", metavar="NAME", help="Only these families."),
        several("--protocol", "protocols", metavar="KEY", help="Only protocols whose keys start so."),
        several(
            "--method",
            "methods",
            metavar="NAME",
            shell_complete=names_of(MethodSpec),
            help="Only these methods; 'gram*' takes its arms too.",
        ),
        several("--backbone", "backbones", metavar="TEXT", help="Only backbones whose names hold this."),
        several("--tuning", "tunings", metavar="MODE", help="Only these tuning modes."),
        click.option("--only", type=click.Choice(["standard", "real", "synthetic"]), help="Only this kind of data."),
        db_option,
    )
