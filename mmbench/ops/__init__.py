"""Mathematics that more than one plugin needs: pure functions of tensors."""

from mmbench.ops.contrastive import contrastive_loss, mean_cosine
from mmbench.ops.precision import full_precision
from mmbench.ops.tokens import pool_tokens
from mmbench.ops.volume import gram_base, gram_height, gram_volume, paired_volume

__all__ = [
    "contrastive_loss",
    "full_precision",
    "gram_base",
    "gram_height",
    "gram_volume",
    "mean_cosine",
    "paired_volume",
    "pool_tokens",
]
