"""GRAM: retrieval by the volume that a text spans with all of an item's modalities."""

from collections.abc import Iterable

from mmbench import Arm, MethodSpec, hookimpl
from mmbench_gram import recipe
from mmbench_gram.options import GramOptions


@hookimpl
def mmbench_methods() -> Iterable[MethodSpec]:
    yield MethodSpec(
        name="gram",
        family="retrieval",
        target="mmbench_gram.method:Gram",
        description="Volume-based alignment of any number of modalities",
        citation="Cicchetti, Grassucci, Sigillo and Comminiello, ICLR 2025, arXiv 2412.11959",
        options=GramOptions,
        control="cosine",
        recipe=recipe.settings,
        departures=recipe.DEPARTURES,
        test_time=("test_score", "sign_flip"),
        arms=(
            Arm("cosine", {"score": "cosine"}, "The matched baseline: pairwise cosine losses, all else equal"),
            Arm("height", {"test_score": "height"}, "gram's weights, scored without the item's own base"),
            Arm("uncentred", {"centre": False}, "Without subtracting each modality's mean"),
            Arm("sign-flip", {"sign_flip": True}, "gram's weights, with one modality negated: no rank may change"),
            Arm("dam", {"matching": True}, "With the matching head, which re-orders the 50 best candidates"),
        ),
    )
