"""The recipe of Holistic CLIP's paper: ViT-B/16 from scratch."""

from typing import Any

DEPARTURES = (
    "the paper trains on CC3M or CC12M with its own generated captions; give yours with --set task.train",
    "a class token and its position code are one parameter",
)


def settings(task: str, options: Any) -> dict[str, Any]:
    return {
        "backbone": "clip",
        "backbone.pretrained": False,
        "task.epochs": 100,
        "task.batch_size": 2048,
        "task.select": "last",
        "task.captions": "first",
        "method.tuning": "full",
        "method.lr": 5e-4,
        "method.encoder_lr": 5e-4,
        "method.weight_decay": 0.2,
        "method.epsilon": 1e-6,
        "method.warmup_steps": 2000,
        "method.mask_duplicates": False,
    }
