import json
from dataclasses import asdict
from itertools import groupby
from typing import Any

import click

from mmbench.cli.shared import debug_option, is_debugging, json_option, settings_option
from mmbench.errors import MMBenchError


@click.command("check")
@click.argument("methods", metavar="METHOD...", nargs=-1, required=True)
@click.option("--family", help="Only this one, for a name that several families have.")
@click.option("--backbone", metavar="ID", help="Default: the demo's own, which needs no download.")
@settings_option
@json_option
@debug_option
def command(methods: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Test each METHOD and its arms on demo data: shapes, finite values, seeds, batches, saving and resuming."""
    from mmbench.engine.contract import check

    findings = [finding for method in methods for finding in check(method, debug=is_debugging(), **arguments)]
    if as_json:
        click.echo(json.dumps([asdict(each) | {"passed": each.passed} for each in findings], indent=2))
    for (method, task), group in () if as_json else groupby(findings, lambda each: (each.method, each.task)):
        own = list(group)
        click.echo(f"{method} on {task} passed: {', '.join(each.check for each in own if each.passed) or 'nothing'}")
        for each in (each for each in own if not each.passed):
            click.echo(f"  FAILED {each.check}: {each.fault}")
    if failed := sum(not each.passed for each in findings):
        raise MMBenchError(f"{failed} of {len(findings)} checks failed.")
