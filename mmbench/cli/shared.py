"""Options that several commands take."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

Command = Callable[..., None]

db_option = click.option("--db", metavar="PATH", help="The results database. Default: $MMBENCH_DB, else mmbench.db.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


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
        several("--task", "tasks", metavar="NAME", help="Only these tasks. Every filter may be repeated."),
        several("--family", "families", metavar="NAME", help="Only these families."),
        several("--protocol", "protocols", metavar="KEY", help="Only protocols whose keys start so."),
        several("--method", "methods", metavar="NAME", help="Only these methods; 'gram*' takes its arms too."),
        several("--backbone", "backbones", metavar="TEXT", help="Only backbones whose names hold this."),
        several("--tuning", "tunings", metavar="MODE", help="Only these tuning modes."),
        click.option("--only", type=click.Choice(["standard", "real", "synthetic"]), help="Only this kind of data."),
        db_option,
    )
