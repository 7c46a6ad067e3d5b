"""GRAMformer: cross-attention scored by the volume that a query spans with every modality's key."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from mmbench import Arm, MethodSpec, hookimpl
from mmbench_gramformer.options import GramformerOptions

if TYPE_CHECKING:
    from mmbench_gramformer.attention import VolumetricAttention as VolumetricAttention


def __getattr__(name: str) -> Any:
    # Loaded on first use, because every command imports this module and most need no torch.
    if name != "VolumetricAttention":
        raise AttributeError(f"module 'mmbench_gramformer' has no attribute {name!r}")
    return importlib.import_module("mmbench_gramformer.attention").VolumetricAttention


@hookimpl
def mmbench_methods() -> Iterable[MethodSpec]:
    yield MethodSpec(
        name="gramformer",
        family="fusion",
        target="mmbench_gramformer.method:Gramformer",
        description="Volumetric cross-attention over any number of modalities",
        citation="Cicchetti, Grassucci and Comminiello, arXiv 2606.06249",
        caveat="re-implementation; architecture settings not published with the code",
        options=GramformerOptions,
        recipe=lambda task, options: {"task.batch_size": 32, "method.beta": 1.5, "method.query": None},
        departures=(
            "only beta and text as the query are published; the width, depth, optimiser and budget are MulT's",
            "the paper's feature files, its treatment of zero labels and its number of runs are unknown",
            "text is as the file has it; for the paper's rows with BERT, add --set method.tuning=full",
        ),
        control="beta0",
        test_time=("shuffle",),
        arms=(
            Arm("beta0", {"beta": 0}, "The main control: no volume, so ordinary attention on the summed key"),
            Arm("volume-only", {"score": "volume-only"}, "Without the dot products"),
            Arm("base-only", {"score": "base"}, "The keys' own volume, which ignores the query, in the volume's place"),
            Arm("no-gate", {"gate": False}, "Without the gates"),
            Arm("concat", {"attention": "concat"}, "Ordinary cross-attention over the contexts joined in time"),
            Arm("shuffled-context", {"shuffle": "first"}, "gramformer's weights, with one context shuffled in time"),
        ),
    )
