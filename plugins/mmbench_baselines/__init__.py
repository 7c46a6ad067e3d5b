"""The baselines that every method should be held against."""

from collections.abc import Iterable
from typing import Any

from mmbench import Arm, FitOptions, MethodSpec, PromptOptions, hookimpl
from mmbench_baselines import grounding_options, prompt_options
from mmbench_baselines.fusion_options import EarlyOptions, LmfOptions, MultOptions, RecurrentOptions, TfnOptions
from mmbench_baselines.retrieval_options import ClipOptions


def _few_shot(name: str, target: str, description: str, **fields: Any) -> MethodSpec:
    if "recipe" in fields:
        fields["departures"] = ("unless you give --backbone clip, the backbone is not the paper's CLIP ViT-B/16",)
    return MethodSpec(
        name=name, family="base-to-novel", target=f"{__name__}.{target}", description=description, **fields
    )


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
    yield MethodSpec(
        name="clip",
        family="retrieval",
        target="mmbench_baselines.contrastive:Clip",
        description="Plain contrastive training, on one caption an item and step",
        citation="Radford et al., ICML 2021; the sigmoid loss by Zhai, Mustafa, Kolesnikov and Beyer, ICCV 2023",
        options=ClipOptions,
        arms=(Arm("sigmoid", {"loss": "sigmoid"}, "With SigLIP's loss in place of the softmax"),),
    )
    yield from _grounding_methods()
    yield from _few_shot_methods()
    yield from _fusion_methods()


def _grounding_methods() -> Iterable[MethodSpec]:
    def spec(name: str, target: str, description: str, **fields: Any) -> MethodSpec:
        options, target = getattr(grounding_options, f"{target}Options"), f"{__name__}.grounding:{target}"
        return MethodSpec(
            name=name, family="grounding", target=target, description=description, options=options, **fields
        )

    yield spec("whole-image", "WholeImage", "The whole picture, whatever the text")
    yield spec("mean-box", "MeanBox", "The mean training box, whatever the text", deterministic=True)
    yield spec("owlvit", "OwlVit", "The best box of an open-vocabulary detector", citation="Minderer et al., ECCV 2022")
    yield spec(
        "crop-rank",
        "CropRank",
        "The detector's boxes, or the true ones, ranked by the backbone's cosine with their crops",
        arms=(Arm("random", {"pick": "random"}, "Any of the same candidates"),),
    )


def _few_shot_methods() -> Iterable[MethodSpec]:
    yield _few_shot("zero-shot", "classifiers:ZeroShot", "The class names in the dataset's template")
    yield _few_shot(
        "linear-probe", "classifiers:LinearProbe", "Logistic regression on frozen features", options=FitOptions
    )
    yield _few_shot(
        "coop",
        "text_prompts:Coop",
        "A learned context before the class name",
        options=PromptOptions,
        recipe=prompt_options.coop_recipe,
        citation="Zhou, Yang, Loy and Liu, IJCV 2022",
    )
    yield _few_shot(
        "cocoop",
        "text_prompts:Cocoop",
        "CoOp, with the context shifted by each image",
        options=PromptOptions,
        recipe=prompt_options.cocoop_recipe,
        citation="Zhou, Yang, Loy and Liu, CVPR 2022",
    )
    yield _few_shot(
        "kgcoop",
        "text_prompts:KgCoop",
        "CoOp, held near the template's features",
        options=prompt_options.KgCoopOptions,
        recipe=prompt_options.kgcoop_recipe,
        citation="Yao, Zhang and Xu, CVPR 2023",
    )
    yield _few_shot(
        "maple",
        "deep_prompts:Maple",
        "Deep text prompts, mapped into the image tower",
        options=prompt_options.MapleOptions,
        recipe=prompt_options.maple_recipe,
        citation="Khattak, Rasheed, Maaz, Khan and Khan, CVPR 2023",
    )
    yield _few_shot(
        "promptsrc",
        "deep_prompts:PromptSrc",
        "Deep prompts in both towers, held near the frozen model",
        options=prompt_options.PromptSrcOptions,
        recipe=prompt_options.promptsrc_recipe,
        citation="Khattak, Wasim, Naseer, Khan, Yang and Khan, ICCV 2023",
    )


def _fusion_methods() -> Iterable[MethodSpec]:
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
