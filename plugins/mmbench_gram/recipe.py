"""The fine-tuning recipe of GRAM's authors, from their configuration files."""

from typing import Any

# Epochs, batch size and windows of sound. VATEX's 2.5 epochs are rounded up.
_BUDGETS = {
    "msrvtt": (4, 32, 1),
    "didemo": (40, 64, 2),
    "activitynet": (20, 64, 2),
    "vatex": (3, 64, 1),
    "audiocaps": (10, 64, 1),
}

DEPARTURES = (
    "the paper starts from VAST's weights, trained further on 150,000 clips of VAST-27M; see --init-from",
    "BEATs cannot be loaded, so another model encodes sound",
    "BERT's vector is the mean of its tokens and not the first, and the shared space has BERT's width, not 512",
    "the matching head is a small transformer of its own, not the text encoder",
    "the epoch is chosen on validation data, where the authors' code uses the test list",
    "training sees as many frames as the test (the paper: 4 on MSR-VTT), and epochs are whole (VATEX: 2.5)",
)


def settings(task: str, options: Any) -> dict[str, Any]:
    epochs, batch_size, windows = _BUDGETS.get(task, _BUDGETS["msrvtt"])
    return {
        "backbone": "bert",
        "backbone.image": "timm/eva_giant_patch14_clip_224.laion400m",
        "task.epochs": epochs,
        "task.batch_size": batch_size,
        "task.frames": 8,
        "task.audio_windows": windows,
        "task.resize": "crop" if task == "msrvtt" else "squash",
        "task.gallery": "audio-only-subset",
        "method.tuning": "full",
        "method.lr": 2e-5,
        "method.encoder_lr": 2e-5,
        "method.image_lr": 5e-7,
        "method.centre": False,
        "method.detach": True,
        "method.matching": True,
        "method.matching_skip": False,
    }
