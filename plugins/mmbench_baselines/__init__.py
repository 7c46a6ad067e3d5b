"""The baselines that every method should be held against."""

from collections.abc import Iterable
from typing import Any

from mmbench import FitOptions, MethodSpec, hookimpl
from mmbench_baselines.options import EarlyOptions, LmfOptions, MultOptions, RecurrentOptions, TfnOptions


def _fusion(name: str, target: str, description: str, **fields: Any) -> MethodSpec:
    return MethodSpec(name=name, family="fusion", target=f"{__name__}.{target}", description=description, **fields)


@hookimpl
def mmbench_methods() -> Iterable[MethodSpec]:
    yield MethodSpec(
        name="zero-shot",
        family="retrieval",
        target="mmbench_baselines.retrieval:ZeroShot",
        description="The backbone's own cosine, untouched",
    )
    yield _fusion(
        "constant",
        "constant:Constant",
        "The best constant on the training labels",
        options=FitOptions,
        reads="none",
        deterministic=True,
    )
    yield _fusion(
        "unimodal",
        "recurrent:LateFusion",
        "One modality alone, with late fusion's encoder",
        options=RecurrentOptions,
        reads="each",
    )
    yield _fusion("early-fusion", "recurrent:EarlyFusion", "One GRU over the joined features", options=EarlyOptions)
    yield _fusion("late-fusion", "recurrent:LateFusion", "A GRU a modality, then an MLP", options=RecurrentOptions)
    yield _fusion(
        "tfn",
        "tensor_fusion:Tfn",
        "Tensor fusion: the outer product of the modalities",
        options=TfnOptions,
        citation="Zadeh, Chen, Poria, Cambria and Morency, EMNLP 2017",
    )
    yield _fusion(
        "lmf",
        "tensor_fusion:Lmf",
        "Low-rank tensor fusion",
        options=LmfOptions,
        citation="Liu, Shen, Lakshminarasimhan, Liang, Zadeh and Morency, ACL 2018",
    )
    yield _fusion(
        "mult",
        "mult:Mult",
        "The multimodal transformer: cross-attention for each pair of modalities",
        options=MultOptions,
        citation="Tsai, Bai, Liang, Kolter, Morency and Salakhutdinov, ACL 2019",
    )
