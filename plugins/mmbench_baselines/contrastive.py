"""`clip`: plain contrastive training (Radford et al., ICML 2021), or with SigLIP's loss (Zhai et al., ICCV 2023).

A step shows each item with one of its captions, drawn at random.
"""

from torch import Tensor, nn
from torch.nn.functional import normalize

from mmbench import Features, Items, RetrievalBatch, RetrievalContext, RetrievalMethod
from mmbench.ops import LogitScale, contrastive_loss, sigmoid_loss
from mmbench_baselines.retrieval_options import ClipOptions


class Head(nn.Module):
    """A linear map to unit vectors. On an aligned tower it starts as the identity, and decay leads back to that."""

    def __init__(self, width: int, shared_width: int, aligned: bool) -> None:
        super().__init__()
        self.aligned, self.linear = aligned, nn.Linear(width, shared_width, bias=False)
        if aligned:
            nn.init.zeros_(self.linear.weight)

    def forward(self, features: Features) -> Features:
        mapped = self.linear(features.pooled).float() + (features.pooled if self.aligned else 0)
        return features.with_pooled(normalize(mapped, dim=1))


class Clip(RetrievalMethod):
    options: ClipOptions

    def __init__(self, options: ClipOptions, context: RetrievalContext) -> None:
        super().__init__(options, context)

        def head(width: int, aligned: bool) -> nn.Module:
            # Towers that train need none, unless their spaces differ.
            needed = options.tuning == "heads" or not aligned
            return Head(width, context.text_width, aligned) if needed else nn.Identity()

        self.text_head = head(context.text_width, True)
        self.item_heads = nn.ModuleList(head(width, name in context.aligned) for name, width in context.widths.items())
        self.scale = LogitScale(options.loss == "sigmoid", context.pretrained_logits())

    def embed_texts(self, texts: Features) -> Features:
        return self.text_head(texts)

    def embed_items(self, items: Items) -> Items:
        return {name: head(each) for head, (name, each) in zip(self.item_heads, items.items(), strict=True)}

    def loss(self, batch: RetrievalBatch) -> Tensor:
        loss = sigmoid_loss if self.options.loss == "sigmoid" else contrastive_loss
        return loss(self.scale(self.score(batch.texts, batch.items)), groups=batch.groups)

    def after_step(self) -> None:
        self.scale.cap()
