"""The fusion metrics, as values for each example. Every binary accuracy is named for what it does with zero."""

from collections.abc import Callable

import numpy as np

from mmbench.leaderboard.records import Scores
from mmbench.tasks.fusion.options import Target

MAIN_METRIC = {"sentiment": "acc2_non0", "classification": "accuracy", "regression": "mse"}


def example_sets(target: Target, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Which test samples each set of examples has."""
    return {"samples": np.ones(len(labels), dtype=bool)} | ({"non0": labels != 0} if target == "sentiment" else {})


def metrics(target: Target, predictions: np.ndarray, labels: np.ndarray) -> dict[str, Scores]:
    """`predictions` has the shape of `labels`: class numbers, sentiments, or values in the labels' own unit."""
    return _METRICS[target](predictions, labels)


def _sentiment(p: np.ndarray, y: np.ndarray) -> dict[str, Scores]:
    def rounded(bound: int) -> list[np.ndarray]:
        return [each.clip(-bound, bound).round() for each in (p, y)]  # halves go to the even neighbour

    polar = y != 0
    return {
        "acc2_non0": _hits(p[polar] > 0, y[polar] > 0, "non0"),
        "acc2_has0": _hits(p >= 0, y >= 0),
        "acc2_neg0": _hits(p > 0, y > 0),
        "f1_non0": Scores("non0", "f1", _pairs(p[polar] > 0, y[polar] > 0)),
        "f1_has0": Scores("samples", "f1", _pairs(p >= 0, y >= 0)),
        "acc5": _hits(rounded(2)[0], rounded(2)[1]),
        "acc7": _hits(rounded(3)[0], rounded(3)[1]),
        "mae": Scores("samples", "error", np.abs(p - y)),
        "corr": Scores("samples", "pearson", _pairs(p, y)),
    }


def _classification(p: np.ndarray, y: np.ndarray) -> dict[str, Scores]:
    return {"accuracy": _hits(p, y), "f1_weighted": Scores("samples", "f1", _pairs(p, y))}


def _regression(p: np.ndarray, y: np.ndarray) -> dict[str, Scores]:
    errors = (p - y).reshape(len(y), -1)
    scores = {
        "mse": Scores("samples", "error", np.square(errors).mean(axis=1)),
        "mae": Scores("samples", "error", np.abs(errors).mean(axis=1)),
    }
    return scores | ({"corr": Scores("samples", "pearson", _pairs(p, y))} if errors.shape[1] == 1 else {})


def _hits(predicted: np.ndarray, true: np.ndarray, examples: str = "samples") -> Scores:
    return Scores(examples, "rate", 100.0 * (predicted == true))


def _pairs(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    return np.column_stack([predicted, true]).astype(np.float64)


_METRICS: dict[str, Callable[[np.ndarray, np.ndarray], dict[str, Scores]]] = {
    "sentiment": _sentiment,
    "classification": _classification,
    "regression": _regression,
}
