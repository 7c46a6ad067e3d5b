"""Holistic CLIP: each of a picture's branches is contrasted with one kind of caption."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from mmbench import Arm, CommandSpec, MethodSpec, hookimpl
from mmbench_holistic import recipe
from mmbench_holistic.options import HolisticOptions

if TYPE_CHECKING:
    from mmbench_holistic.captioning.api import caption as caption

_ARMS = {
    "o2o": "One branch and the first caption alone: plain CLIP",
    "o2m": "One branch for all captions: what the extra captions earn",
    "o2m-fused": "All branches, but the one-branch loss on their mean",
    "o2m-each": "All branches, each with the one-branch loss",
    "permuted": "Each picture's captions in an order of its own, so that no branch has a kind",
}


@hookimpl
def mmbench_methods() -> Iterable[MethodSpec]:
    yield MethodSpec(
        name="holistic",
        family="retrieval",
        target="mmbench_holistic.method:Holistic",
        description="Multi-to-multi contrastive training of a picture encoder with several branches",
        citation="Wang et al., CVPR 2025, arXiv 2412.00440",
        options=HolisticOptions,
        test_time=("fusion", "use"),
        deterministic=False,
        arms=tuple(Arm(name, {"objective": name}, description) for name, description in _ARMS.items()),
        recipe=recipe.settings,
        departures=recipe.DEPARTURES,
        control="o2m",
        other_controls=("o2m-fused", "o2m-each", "permuted", "o2o"),
        pretrained_tag="adapted",
    )


@hookimpl
def mmbench_commands() -> Iterable[CommandSpec]:
    yield CommandSpec(
        name="caption",
        target="mmbench_holistic.captioning.command:command",
        description="Write several kinds of caption for each picture.",
    )


def __getattr__(name: str) -> Any:
    """`caption` loads on first use, since every command imports this module."""
    if name != "caption":
        raise AttributeError(f"module 'mmbench_holistic' has no attribute {name!r}")
    from mmbench_holistic.captioning.api import caption

    return caption
