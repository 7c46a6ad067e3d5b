import json
from typing import Any

import click

from mmbench.pipelines import DEFAULT_MODEL, generation_options
from mmbench_mach.describing.api import describe_boxes
from mmbench_mach.describing.report import print_report


@click.command("describe-boxes")
@click.argument("source")
@click.argument("output")
@click.option("--images", metavar="FOLDER", help="The pictures, if they are not in or beside SOURCE's folder.")
@click.option("--box-format", type=click.Choice(["xywh", "xyxy"]), default="xywh", show_default=True)
@click.option("--model", default=DEFAULT_MODEL, show_default=True, metavar="ID")
@click.option("--server", metavar="URL", help="An OpenAI-compatible server of the model.")
@click.option(
    "--view",
    type=click.Choice(["crop", "whole"]),
    default="crop",
    show_default=True,
    help="What the model sees. whole, with the box's corners, needs a model that reads coordinates.",
)
@click.option("--sharpen/--no-sharpen", default=True, help="First ask for a more specific label.")
@click.option("--sharpen-model", metavar="ID", help="Default: --model.")
@click.option("--sharpen-server", metavar="URL", help="Default: --server.")
@click.option("--translate", metavar="LANGUAGE", help="Add a translation, such as zh for caption_zh.")
@click.option("--translate-model", metavar="ID", help="Default: --model.")
@click.option("--translate-server", metavar="URL", help="Default: --server.")
@click.option("--min-words", type=click.IntRange(1), default=4, show_default=True, help="Filter shorter phrases.")
@click.option("--skip-failed", is_flag=True, help="Go on without boxes that are broken or get an empty answer.")
@click.option("--overwrite", is_flag=True, help="Replace an output that this command did not write.")
@generation_options
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def command(as_json: bool, **arguments: Any) -> None:
    """Give each box of a COCO-style detection file an expression. Run it again to go on after an interruption."""
    report = describe_boxes(**arguments)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        print_report(report)
