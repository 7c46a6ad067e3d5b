"""TFN (Zadeh et al., EMNLP 2017) and LMF (Liu et al., ACL 2018), at the sizes of MultiBench's MOSI examples.

MultiBench never registers LMF's factors as parameters, so they stay random there. Here they train.
"""

import functools
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from mmbench import FusionContext, FusionMethod, Streams, UsageError
from mmbench_baselines.fusion_options import LmfOptions, TfnOptions
from mmbench_baselines.recurrent import Encoders, mlp, sizes

_PUBLISHED_FEATURES = 8000
# With their gradients and AdamW's state, this many weights take 4 GB.
_MOST_WEIGHTS = 250_000_000


class TensorFusion(FusionMethod):
    def __init__(self, options: TfnOptions, context: FusionContext, affect: tuple[int, int, int], other: int) -> None:
        super().__init__(options, context)
        self.sizes = sizes(self.widths, options.factor, affect, other)
        self.encoders = Encoders(self, sizes(self.widths, options.hidden, (64, 128, 512), 128))
        self.projections = nn.ModuleList(map(nn.Linear, self.encoders.widths, self.sizes, strict=True))

    def vectors(self, streams: Streams) -> list[Tensor]:
        """z_m = [1; h_m]. A missing modality has h_m = 0, which leaves the products of the others."""
        vectors = []
        for project, state, stream in zip(self.projections, self.encoders(streams), streams.values(), strict=True):
            present = stream.mask if self.context.per_step else stream.present
            vectors.append(pad(project(state) * present[..., None], (1, 0), value=1))
        return vectors


class Tfn(TensorFusion):
    def __init__(self, options: TfnOptions, context: FusionContext) -> None:
        even = round(_PUBLISHED_FEATURES ** (1 / len(context.shapes))) - 1
        super().__init__(options, context, (4, 19, 79), min(79, max(1, even)))
        features, hidden = math.prod(size + 1 for size in self.sizes), options.head or 512
        if features * hidden > _MOST_WEIGHTS:
            raise UsageError(
                f"tfn's outer product would have {features:,} features, and the next layer more than "
                f"{_MOST_WEIGHTS:,} weights. Lower method.factor or method.head, or use lmf."
            )
        self.head = mlp(features, hidden, context.outputs)

    def fuse(self, streams: Streams) -> Tensor:
        product = functools.reduce(lambda a, b: (a[..., None] * b[..., None, :]).flatten(-2), self.vectors(streams))
        return self.head(product)


class Lmf(TensorFusion):
    def __init__(self, options: LmfOptions, context: FusionContext) -> None:
        super().__init__(options, context, (32, 32, 128), 32)
        self.factors = nn.ParameterList(_xavier(options.rank, size + 1, options.fused) for size in self.sizes)
        self.weights, self.bias = _xavier(1, options.rank), nn.Parameter(torch.zeros(options.fused))
        self.head = mlp(options.fused, options.head or 512, context.outputs)

    def fuse(self, streams: Streams) -> Tensor:
        pairs = zip(self.vectors(streams), self.factors, strict=True)
        product = functools.reduce(torch.mul, (torch.einsum("...i,rio->...ro", z, factor) for z, factor in pairs))
        return self.head((self.weights.T * product).sum(dim=-2) + self.bias)


def _xavier(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_normal_(torch.empty(shape)))
