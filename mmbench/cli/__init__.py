"""The `mmbench` command. A subcommand's module is imported only when it runs."""

import atexit
import traceback
from typing import Any

import click

from mmbench import registry
from mmbench.cli.shared import debug_option, is_debugging
from mmbench.errors import MMBenchError, explained, unknown
from mmbench.garbage import skip_last_collection
from mmbench.specs import CommandSpec


class PluginGroup(click.Group):
    def _specs(self) -> dict[str, CommandSpec]:
        return {spec.name: spec for spec in registry.installed().all(CommandSpec)}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._specs())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        specs = self._specs()
        if cmd_name in specs:
            return specs[cmd_name].load()
        if ctx.resilient_parsing:  # shell completion
            return None
        raise unknown("command", cmd_name, specs)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, spec.description) for name, spec in self._specs().items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError, click.ClickException, click.exceptions.Exit, click.Abort:
            raise  # click ends quietly when a reader such as `head` has had enough
        except Exception as error:
            if is_debugging():
                click.echo(traceback.format_exc(), err=True)
            click.echo(f"Error: {explained(error)}", err=True)
            ctx.exit(error.exit_code if isinstance(error, MMBenchError) else 1)


@click.group(cls=PluginGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="mmbench")
@debug_option
def main() -> None:
    """Benchmark multimodal methods under equal conditions, with seeds, controls and error bars."""
    atexit.register(skip_last_collection)
