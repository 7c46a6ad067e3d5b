"""The command-line options that every generating command shares."""

import functools
from collections.abc import Callable
from typing import Any

import click

from mmbench.generation.model import GenerationOptions


def generation_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each of `GenerationOptions`, and pass them on as its `generation` argument."""
    fields = GenerationOptions.model_fields

    @functools.wraps(command)
    def parsed(**arguments: Any) -> None:
        given = {name: value for name in fields if (value := arguments.pop(name)) is not None}
        command(**arguments, generation=GenerationOptions.parse("generation", given))

    decorated: Callable[..., None] = parsed
    for name, field in reversed(fields.items()):
        flag = field.default is False
        text = str(field.description) + ("" if flag or field.default is None else f" [default: {field.default}]")
        metavar = None if flag else "TEXT" if isinstance(field.default, str) else "N"
        option = click.option(f"--{name.replace('_', '-')}", is_flag=flag, default=None, metavar=metavar, help=text)
        decorated = option(decorated)
    return decorated
