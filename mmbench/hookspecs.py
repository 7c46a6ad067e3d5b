"""The four hooks a plugin may implement. Each returns light records, so discovery imports no torch."""

from collections.abc import Iterable

import pluggy

from mmbench.specs import BackboneSpec, CommandSpec, MethodSpec, TaskSpec

hookspec = pluggy.HookspecMarker("mmbench")
hookimpl = pluggy.HookimplMarker("mmbench")


@hookspec
def mmbench_methods() -> Iterable[MethodSpec]:
    """The methods this plugin offers."""
    return ()


@hookspec
def mmbench_tasks() -> Iterable[TaskSpec]:
    """The tasks this plugin offers."""
    return ()


@hookspec
def mmbench_backbones() -> Iterable[BackboneSpec]:
    """The backbones this plugin offers."""
    return ()


@hookspec
def mmbench_commands() -> Iterable[CommandSpec]:
    """The subcommands this plugin adds to `mmbench`."""
    return ()
