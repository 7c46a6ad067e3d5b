"""From predicted boxes to every metric. Each sentence counts once, and a box that is no box is a miss."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmbench.engine.interfaces import Outcome
from mmbench.errors import MMBenchError
from mmbench.leaderboard import records
from mmbench.leaderboard.records import Scores
from mmbench.tasks.grounding.scenes import Scene

_THRESHOLDS = np.arange(50, 100, 5) / 100
_SLACK = 1e-9  # an IoU of exactly a threshold is a hit, whatever the last bit of the division


def as_boxes(answer: Any, count: int, method: str) -> np.ndarray:
    """(count, 4) in float64, with NaN where there is no answer."""

    def plain(value: Any) -> Any:
        return value.detach().cpu().double().numpy() if hasattr(value, "detach") else value

    try:
        rows = (
            [[np.nan] * 4 if row is None else plain(row) for row in answer]
            if isinstance(answer, list | tuple)
            else answer
        )
        boxes = np.asarray(plain(rows), dtype=np.float64)
    except TypeError, ValueError:
        raise MMBenchError(f"{method} must give four numbers or None for each expression.") from None
    if boxes.shape != (count, 4):
        raise MMBenchError(f"{method} must give boxes of shape {(count, 4)}, but gave {boxes.shape}.")
    return boxes


def usable(boxes: np.ndarray) -> np.ndarray:
    return np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)


def overlaps(boxes: np.ndarray, scenes: Sequence[Scene]) -> np.ndarray:
    """Each expression's IoU with its true box, or with the closest if it has several."""
    meant = [expression.boxes for scene in scenes for expression in scene.expressions]
    counts = [len(own) for own in meant]
    true = np.array([box for own in meant for box in own])
    found = np.where(usable(boxes)[:, None], boxes.clip(-1e12, 1e12), 0).repeat(counts, axis=0)
    start, end = np.maximum(found[:, :2], true[:, :2]), np.minimum(found[:, 2:], true[:, 2:])
    shared = (end - start).clip(0).prod(axis=1)
    union = sum((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (found, true)) - shared
    return np.maximum.reduceat(shared / union, np.cumsum(counts) - counts)


def outcome(predictions: Mapping[str, np.ndarray], scenes: Mapping[str, Sequence[Scene]], source: str) -> Outcome:
    """Of each split's boxes."""
    boxes, scores = np.concatenate([*predictions.values()]), dict[str, Scores]()
    _require_pixels(boxes, [scene for split in predictions for scene in scenes[split]], source)
    for split, own in predictions.items():
        scores |= metrics(split, overlaps(own, scenes[split]))
    return Outcome(scores, unusable_counts(boxes), {"predictions": packed(predictions)}, predictions)


def _require_pixels(boxes: np.ndarray, scenes: Sequence[Scene], method: str) -> None:
    given = boxes[usable(boxes)]
    if len(given) and np.abs(given).max() <= 2 and min(min(scene.size or (0,)) for scene in scenes) > 8:
        raise MMBenchError(
            f"{method} gave all its boxes in units of 0 to 1, but they must be in pixels of the original picture. "
            "Multiply them by its width and height, as `pictures.to_pixels` does. Nothing was stored for this run."
        )


def metrics(split: str, iou: np.ndarray) -> dict[str, Scores]:
    hits = 100.0 * (iou[:, None] >= _THRESHOLDS - _SLACK)
    values = {
        "acc50": hits[:, 0],
        "acc75": hits[:, 5],
        "acc90": hits[:, 8],
        "macc": hits.mean(axis=1),
        "miou": 100 * iou,
    }
    return {f"{split}_{name}": Scores(split, "rate", each) for name, each in values.items()}


def unusable_counts(boxes: np.ndarray) -> dict[str, float]:
    missing, finite = np.isnan(boxes).all(axis=1), np.isfinite(boxes).all(axis=1)
    kinds = {"missing": missing, "non_finite": ~finite & ~missing, "inverted": finite & ~usable(boxes)}
    return {f"{name}_boxes": float(flags.sum()) for name, flags in kinds.items()}


def packed(predictions: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Each split's boxes as text for the database: little-endian float64, compressed, in base 64."""
    return {k: records.packed(records.as_bytes(v)) for k, v in predictions.items()}


def unpacked(stored: Mapping[str, str]) -> dict[str, np.ndarray]:
    return {k: records.from_bytes(records.unpacked(v), 4) for k, v in stored.items()}
