"""Holistic CLIP (Wang et al., CVPR 2025, arXiv 2412.00440; code: github.com/anakin-skywalker-Joseph/Holistic-CLIP).

A picture has H embeddings, its branches, and M captions of different kinds. Kind m is contrasted with branch m only.

Departures from the paper, each explained in docs/holistic.md:
- Pictures that share a caption are not each other's negatives.
- On a pretrained backbone the branches start as noisy copies. The paper trains from scratch only.
- A class token and its position code are one parameter.
"""

from functools import partial
from itertools import combinations

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmbench import AttentionTop, Features, Items, RetrievalBatch, RetrievalContext, RetrievalMethod, UsageError
from mmbench.ops import LogitScale, full_precision
from mmbench_holistic import losses
from mmbench_holistic.encoders import ClassTokenEncoder, QueryEncoder
from mmbench_holistic.options import HolisticOptions


class Holistic(RetrievalMethod):
    options: HolisticOptions
    cosine = True

    def __init__(self, options: HolisticOptions, context: RetrievalContext) -> None:
        super().__init__(options, context)
        self.epsilon = options.epsilon
        (modality,), kinds, top = context.widths, context.caption_kinds, context.top
        if modality not in context.aligned:
            raise UsageError("holistic needs one backbone for texts and pictures. Leave out backbone.image.")
        count = 1 if options.objective in ("o2o", "o2m") else options.branches or len(kinds)
        # Only where each branch has a kind of its own does it go by that name.
        named = count == len(kinds) > 1 and options.objective == "m2m"
        self.names = list(kinds) if named else [str(number) for number in range(count)]
        # With one branch there is nothing to choose among, so that `ablate` can take `use` for all arms.
        self.used = sorted({self._branch(name) for name in options.use}) if options.use and count > 1 else None
        tokens, streams = (count, 1) if options.encoder == "class-tokens" else (1, count)
        noise = options.noise if context.pretrained else None
        assert top is not None
        self.encoder: QueryEncoder | ClassTokenEncoder
        if isinstance(top, AttentionTop):
            self.encoder = QueryEncoder(top, tokens, streams, noise)
        else:
            forked = min(options.forked_blocks, len(top.blocks)) if options.encoder == "mlp" else 0
            self.encoder = ClassTokenEncoder(top, context.token_widths[modality], tokens, streams, forked, noise)
        self.scale = LogitScale(options.loss == "sigmoid", context.pretrained_logits())

    def read_pictures(self, trunk: Tensor) -> tuple[Tensor, Tensor]:
        vectors, states = self.encoder(trunk)
        return normalize(vectors.float(), dim=2), states

    def write_top(self, branch: str | None) -> None:
        self.encoder.write(0 if branch is None else self._branch(branch))

    def score(self, texts: Features, items: Items) -> Tensor:
        (pictures,) = items.values()
        branches = (
            pictures.pooled if self.used is None or pictures.pooled.shape[1] == 1 else pictures.pooled[:, self.used]
        )
        with full_precision(texts.pooled, branches) as (queries, branches):
            if self.options.fusion == "max":
                scores = queries @ branches[:, 0].T
                for branch in branches.unbind(dim=1)[1:]:
                    scores = torch.maximum(scores, queries @ branch.T)
            else:
                # The plain mean is shorter where the branches disagree, which changes text-to-image ranks.
                scores = (
                    queries
                    @ (branches.mean(dim=1) if self.options.fusion == "mean" else losses.fused(branches)[:, 0]).T
                )
        return scores.masked_fill(~pictures.present, -1)

    def loss(self, batch: RetrievalBatch) -> Tensor:
        options, (pictures,), groups = self.options, batch.items.values(), batch.groups
        with full_precision(pictures.pooled, batch.texts.pooled) as (image, text):
            if options.objective == "permuted":
                assert batch.ids is not None
                order = losses.own_permutations(batch.ids, text.shape[1], self.context.seed)
                text, groups = text.take_along_dim(order[..., None], dim=1), groups.gather(1, order)
            contrast = partial(
                losses.multi_to_multi,
                text=text,
                scale=self.scale,
                groups=groups if options.mask_duplicates else None,
                sigmoid=options.loss == "sigmoid",
            )
            if options.objective == "o2m-each":
                loss = torch.stack([contrast(branch) for branch in image.split(1, dim=1)]).mean()
            else:
                loss = contrast(losses.fused(image) if options.objective == "o2m-fused" else image)
            diversity = losses.diversity_loss(image, options.margin)
            self.log(contrastive=loss, diversity=diversity, logit_scale=self.scale.log_scale.exp())
            return loss + options.diversity * diversity

    def warmup_steps(self, steps: int) -> int:
        return super().warmup_steps(steps) if self.options.warmup_steps is None else self.options.warmup_steps

    def after_step(self) -> None:
        self.scale.cap()

    def parts(self, items: Items) -> dict[str, Items]:
        ((modality, pictures),) = items.items()
        alone = zip(self.names, pictures.pooled.split(1, dim=1), strict=True) if len(self.names) > 1 else ()
        return {name: {modality: pictures.with_pooled(branch)} for name, branch in alone}

    def diagnose(self, items: Items) -> dict[str, float]:
        found = {"logit_scale": self.scale.log_scale.exp().item()}
        if len(self.names) > 1:
            (pictures,) = items.values()
            image = pictures.pooled[pictures.present]
            cosines = losses.branch_cosines(image)
            pairs = [cosines[pair].item() for pair in combinations(range(len(self.names)), 2)]
            found["branch_similarity"] = losses.branch_similarity(image).item()
            found |= {"branch_similarity_min": min(pairs), "branch_similarity_max": max(pairs)}
        return found

    def _branch(self, name: str) -> int:
        kinds, count = list(self.context.caption_kinds), len(self.names)
        choices = {str(number): number for number in range(count)}
        choices |= {kind: number for number, kind in enumerate(kinds)} if len(kinds) == count else {}
        if name not in choices:
            raise UsageError(f"There is no branch {name!r}. Choices: {', '.join(choices)}.")
        return choices[name]
