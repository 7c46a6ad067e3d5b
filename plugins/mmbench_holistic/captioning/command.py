import json
from typing import Any

import click

from mmbench.pipelines import DEFAULT_MODEL, generation_options
from mmbench_holistic.captioning.api import caption
from mmbench_holistic.captioning.kinds import KINDS
from mmbench_holistic.captioning.report import print_report


@click.command("caption")
@click.argument("source")
@click.argument("output")
@click.option("--model", "models", multiple=True, metavar="ID", help=f"May be repeated. [default: {DEFAULT_MODEL}]")
@click.option("--server", "servers", multiple=True, metavar="URL", help="OpenAI-compatible: one, or one a model.")
@click.option("--kind", "kinds", multiple=True, help=f"Only these of {', '.join(KINDS)}. May be repeated.")
@click.option("--questions", metavar="FILE", help="Your own kinds, as TOML.")
@click.option("--split", "splits", multiple=True, help="Of a source that has splits. May be repeated. [default: train]")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N pictures.")
@click.option("--original/--no-original", default=True, help="Keep each picture's own caption as the first kind.")
@click.option("--skip-failed", is_flag=True, help="Leave out pictures that are broken or get an empty answer.")
@click.option("--overwrite", is_flag=True, help="Replace an output that this command did not write.")
@click.option("--backbone", default="siglip", show_default=True, help="The report's text encoder, or none.")
@generation_options
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def command(as_json: bool, backbone: str, **arguments: Any) -> None:
    """Write several kinds of caption for each picture. Run it again to go on after an interruption.

    SOURCE is a folder of pictures, a manifest or a Karpathy file, and OUTPUT then a .jsonl file. Or SOURCE names
    WebDataset shards, and OUTPUT is a folder for copies of them that hold the captions.
    """
    report = caption(**arguments, backbone=None if backbone.casefold() == "none" else backbone)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        print_report(report)
