"""Mathematics and layers that more than one plugin needs."""

from mmbench.ops.attention import CrossAttention, attention_bias, split_heads
from mmbench.ops.boxes import box_iou, complete_iou
from mmbench.ops.contrastive import LogitScale, anchor_loss, contrastive_loss, mean_cosine, sigmoid_loss
from mmbench.ops.devices import on_host, to_device
from mmbench.ops.dropout import Dropout, dropout_factors
from mmbench.ops.precision import full_precision
from mmbench.ops.sequences import future_mask, last_step, masked_mean, prefix_mask, resample_steps, sinusoid_positions
from mmbench.ops.tokens import pool_tokens
from mmbench.ops.transformer import CrossmodalBlock, CrossmodalStack, ResidualHead
from mmbench.ops.volume import gram_base, gram_height, gram_volume, orthonormalise, paired_volume

__all__ = [
    "CrossAttention",
    "CrossmodalBlock",
    "CrossmodalStack",
    "Dropout",
    "LogitScale",
    "ResidualHead",
    "anchor_loss",
    "attention_bias",
    "box_iou",
    "complete_iou",
    "contrastive_loss",
    "dropout_factors",
    "full_precision",
    "future_mask",
    "gram_base",
    "gram_height",
    "gram_volume",
    "last_step",
    "masked_mean",
    "mean_cosine",
    "on_host",
    "orthonormalise",
    "paired_volume",
    "pool_tokens",
    "prefix_mask",
    "resample_steps",
    "sigmoid_loss",
    "sinusoid_positions",
    "split_heads",
    "to_device",
]
