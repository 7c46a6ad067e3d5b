"""Prompts in both towers: MaPLe (Khattak et al., CVPR 2023) and PromptSRC (Khattak et al., ICCV 2023)."""

from importlib.resources import files

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div, l1_loss, normalize
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from mmbench import ClassificationBatch, ClassificationContext, Images
from mmbench_baselines.prompt_options import MapleOptions, PromptSrcOptions
from mmbench_baselines.text_prompts import Coop

_VISUAL_STD = 0.02


class DeepPrompts(Coop):
    def visual_prompts(self) -> list[Tensor]:
        raise NotImplementedError

    def embed_images(self, images: Images) -> Tensor:
        return self.context.towers.prompted_images(images.pixels, self.visual_prompts())

    def logits(self, images: Images, embedded: Tensor) -> Tensor:
        return self.context.towers.scale * self.embed_images(images) @ embedded.T

    def diagnose(self) -> dict[str, float]:
        return {"prompted_blocks": 1 + len(self.prompt.deep)}


class Maple(DeepPrompts):
    """Each block's visual prompts are a linear map of its text prompts."""

    def __init__(self, options: MapleOptions, context: ClassificationContext) -> None:
        super().__init__(options, context)
        image = context.towers.image
        depth = min(1 + len(self.prompt.deep), len(image.blocks))
        self.couplings = nn.ModuleList(nn.Linear(self.prompt.context.shape[1], image.token_width) for _ in range(depth))

    def visual_prompts(self) -> list[Tensor]:
        return [
            couple(text) for couple, text in zip(self.couplings, [self.prompt.context, *self.prompt.deep], strict=False)
        ]


class PromptSrc(DeepPrompts):
    """Independent prompts, held near the frozen model, and averaged over epochs with Gaussian weights."""

    average: Tensor
    log_total: Tensor

    def __init__(self, options: PromptSrcOptions, context: ClassificationContext) -> None:
        super().__init__(options, context)
        image = context.towers.image
        shape, depth = (options.visual_tokens, image.token_width), min(options.depth, len(image.blocks))
        self.visual = nn.ParameterList(_VISUAL_STD * torch.randn(shape) for _ in range(depth))
        listed = files(__package__).joinpath("clip_templates.txt").read_text().splitlines()
        self.templates = options.templates or [line for line in listed if not line.startswith("#")]
        self._anchors: Tensor | None = None
        self.register_buffer("average", parameters_to_vector(self.parameters()).detach())
        self.register_buffer("log_total", torch.tensor(-torch.inf))

    def visual_prompts(self) -> list[Tensor]:
        return list(self.visual)

    def loss(self, batch: ClassificationBatch) -> Tensor:
        towers, names = self.context.towers, batch.classes.names
        if self._anchors is None:  # training has one set of classes
            raw = towers.plain_texts([template.replace("{}", name) for name in names for template in self.templates])
            self._anchors = normalize(raw.view(len(names), len(self.templates), -1).mean(dim=1))
        texts, images, frozen = (
            self.embed_classes(batch.classes),
            self.embed_images(batch.images),
            batch.images.features,
        )
        logits, frozen_logits = towers.scale * images @ texts.T, towers.scale * frozen @ self._anchors.T
        divergence = kl_div(logits.log_softmax(1), frozen_logits.log_softmax(1), reduction="batchmean", log_target=True)
        terms = {
            "cross_entropy": cross_entropy(logits, batch.labels),
            "text": self.options.text_weight * l1_loss(texts, self._anchors),
            "image": self.options.image_weight * l1_loss(images, frozen),
            "divergence": divergence / len(names),
        }
        self.log(**terms)
        return torch.stack(list(terms.values())).sum()

    def after_epoch(self, epoch: int) -> None:
        """A running mean, whose weights are kept as logarithms because those of early epochs underflow."""
        log_weight = -(((epoch / self.context.epochs - self.options.centre) / self.options.spread) ** 2) / 2
        self.log_total.copy_(self.log_total.logaddexp(self.log_total.new_tensor(log_weight)))
        self.average.lerp_(
            parameters_to_vector(self.parameters()).detach(), (log_weight - self.log_total).exp().clamp_max(1)
        )

    def finalize(self) -> None:
        vector_to_parameters(self.average.clone(), self.parameters())
