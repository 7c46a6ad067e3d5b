"""mACH + JEPA: grounding by attention from cells to an expression's tokens, with latent prediction in training."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from mmbench import Arm, CommandSpec, MethodSpec, hookimpl
from mmbench_mach import recipe
from mmbench_mach.options import MachOptions

if TYPE_CHECKING:
    from mmbench_mach.describing.api import describe_boxes as describe_boxes


@hookimpl
def mmbench_methods() -> Iterable[MethodSpec]:
    yield MethodSpec(
        name="mach-jepa",
        family="grounding",
        target="mmbench_mach.method:MachJepa",
        description="A dense detector whose cells attend to the expression's tokens, trained with a JEPA stream",
        citation="Hu et al., arXiv 2608.12748",
        options=MachOptions,
        test_time=("swap_text", "gradient_draws"),
        arms=(
            Arm("mach", {"jepa": False}, "Without the JEPA stream"),
            Arm("contrastive", {"jepa": False, "head": "contrastive"}, "A sentence vector in place of the attention"),
            Arm("swapped-text", {"swap_text": True}, "mach-jepa's weights, asked the expressions of other pictures"),
        ),
        recipe=recipe.settings,
        departures=recipe.DEPARTURES,
        control="mach",
        other_controls=("contrastive", "swapped-text"),
    )


@hookimpl
def mmbench_commands() -> Iterable[CommandSpec]:
    yield CommandSpec(
        name="describe-boxes",
        target="mmbench_mach.describing.command:command",
        description="Turn detection labels into referring expressions.",
    )
    yield CommandSpec(
        name="plot-spectrum",
        target="mmbench_mach.plot:command",
        description="Plot the feature spectra and effective ranks of stored mach-jepa runs.",
    )


def __getattr__(name: str) -> Any:
    """`describe_boxes` loads on first use, since every command imports this module."""
    if name != "describe_boxes":
        raise AttributeError(f"module 'mmbench_mach' has no attribute {name!r}")
    from mmbench_mach.describing.api import describe_boxes

    return describe_boxes
