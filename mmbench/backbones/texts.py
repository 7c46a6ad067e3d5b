"""A backbone's vectors for any texts, for pipelines that report on what they wrote."""

from collections.abc import Sequence

from torch import Tensor

from mmbench import registry
from mmbench.backbones.frozen import FrozenEncoder
from mmbench.backbones.resolve import Backbone
from mmbench.media.sampling import Sampling
from mmbench.media.sources import Source
from mmbench.options import BackboneOptions
from mmbench.runtime import Runtime
from mmbench.specs import BackboneSpec


def encode_texts(texts: Sequence[str], backbone: str = "siglip") -> tuple[Tensor, Tensor]:
    """(N, d) unit vectors, and (N,) flags for the texts that had to be cut. Runs later find them in the cache."""
    model = Backbone(backbone, BackboneOptions.parse("backbone", {}), registry.installed().all(BackboneSpec))
    encoder = FrozenEncoder(model, Sampling(), Runtime("auto", small_model=model.main.folder is None))
    sources = [Source("text", text) for text in texts]
    encoder.encode("texts", "text", sources)
    column = encoder.column("text", sources)
    return column.load(range(len(texts))).pooled, column.cut
