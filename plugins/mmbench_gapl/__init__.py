"""GAPL, reconstructed: text prompts, with each image's Gram statistics and its patches as two further streams."""

from collections.abc import Iterable

from mmbench import Arm, MethodSpec, hookimpl
from mmbench_gapl.options import GaplOptions


@hookimpl
def mmbench_methods() -> Iterable[MethodSpec]:
    yield MethodSpec(
        name="gapl",
        family="base-to-novel",
        target="mmbench_gapl.method:Gapl",
        description="GAPL (reconstruction): Gram-anchored prompt learning",
        citation="After Chen, Wang, Duan and Deng, arXiv 2604.03980",
        tag="reconstruction",
        caveat="reconstruction; GAPL's equations are not public, so this reproduces none of its scores",
        options=GaplOptions,
        recipe=lambda task, options: {"task.epochs": 100, "task.batch_size": 128, "task.views": "fresh"},
        departures=(
            "no recipe is public for GAPL, so this is KgCoOp's budget, on which its global stream is built",
            "every equation is a reconstruction",
            "the backbone is the one that you name; prompt learners are usually published on CLIP ViT-B/16",
        ),
        control="first-order",
        arms=(
            Arm("global", {"gram": False, "contextual": False}, "The global stream alone, which is KgCoOp"),
            Arm("first-order", {"gram": False}, "The main control: without the Gram-anchored stream"),
            Arm("gram-only", {"contextual": False}, "Without the contextual stream"),
            Arm("mean-descriptor", {"descriptor": "mean"}, "The patches' mean in place of their Gram statistics"),
            Arm("shuffled-descriptor", {"shuffle": True}, "Another image's descriptor, in training and test"),
        ),
    )
