"""The recipe of mACH's paper. Where the released script has other settings, the paper is followed."""

from typing import Any

DEPARTURES = (
    "the paper pre-trains on generated expressions for Objects365; give yours with --set task.train",
    "the paper scores cleaned test labels; --set task.labels=cleaned does that where you have them",
    "the pyramid's blocks are our own, and negatives are other training expressions, not a fixed list",
    "the epoch is chosen on held-out training pictures, where the authors' script uses testA",
)


def settings(task: str, options: Any) -> dict[str, Any]:
    return {
        "backbone": "qwen3-vl",
        "backbone.image": "dinov3-convnext",
        "task.epochs": 30,
        "task.batch_size": 128,
        "task.expressions": 20,
        "method.tuning": "heads",
        "method.lr": 2e-3,
        "method.weight_decay": 0.025,
        "method.warmup": 0.1,
        "method.tau": -1,
    }
