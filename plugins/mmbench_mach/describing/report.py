"""What became of the boxes, and which expressions mean more than one of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import click


def summary(
    expressions: Sequence[tuple[str, str]], filtered: Mapping[str, int], failed: Sequence[str]
) -> dict[str, Any]:
    """`expressions` has each box's picture and the text that a reader will give it, be that a caption or its label."""
    boxes_of = Counter(expressions)
    ambiguous = [
        {"image": image, "expression": text, "boxes": n} for (image, text), n in boxes_of.most_common() if n > 1
    ]
    return {
        "boxes": len(expressions),
        "described": len(expressions) - sum(filtered.values()),
        "filtered": dict(filtered),
        "failed": list(failed),
        "words": sum(len(text.split()) for _, text in expressions) / len(expressions),
        "distinct_share": 100 * len({text for _, text in expressions}) / len(expressions),
        "expressions": len(boxes_of),
        "ambiguous_share": 100 * len(ambiguous) / len(boxes_of),
        "ambiguous": ambiguous,
    }


def print_report(report: Mapping[str, Any]) -> None:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in report["filtered"].items())
    click.echo(f"{report['described']:,} of {report['boxes']:,} boxes have an expression, model-generated.")
    if reasons:
        click.echo(f"Filtered, and so left with their label: {reasons}.")
    click.echo(f"{report['words']:.1f} words on average; {report['distinct_share']:.1f}% are distinct.")
    ambiguous = report["ambiguous"]
    click.echo(
        f"Ambiguous, as they mean several boxes of one picture: {len(ambiguous):,} of {report['expressions']:,} "
        f"({report['ambiguous_share']:.1f}%)."
    )
    for each in ambiguous[:10]:
        click.echo(f"  {each['boxes']} boxes in {each['image']}: {each['expression']}")
    if len(ambiguous) > 10:
        click.echo("  --json lists them all.")
