"""Whether a user's labels are classes or values."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from mmbench.errors import UsageError
from mmbench.tasks.data_files import as_text
from mmbench.tasks.fusion.options import Target
from mmbench.tasks.tabular import tidy


def label_target(splits: Sequence[np.ndarray], asked: Literal["auto"] | Target) -> Target:
    """Whole numbers and words are classes. Floats are values, but floats that are all whole could be either."""
    if asked != "auto":
        return asked
    if all(each.dtype.kind != "f" for each in splits):
        return "classification"
    if all(each.dtype.kind in "biuf" and (each[np.isfinite(each)] % 1 == 0).all() for each in splits):
        raise UsageError(
            "The labels are floats, but all are whole numbers, so they could be classes or values. "
            "Add --set task.target=classification, regression or sentiment."
        )
    return "regression"


def plain_labels(labels: np.ndarray, target: Target) -> np.ndarray:
    """(n,) classes or sentiments, or (n, k) values to regress."""
    shape, labels = labels.shape, labels.reshape(len(labels), -1)
    if labels.dtype.kind not in "biuf":
        if target != "classification":
            raise UsageError(f"The labels are text, so task.target cannot be {target}.")
        labels = np.array([tidy(as_text(each)) for each in labels.flat]).reshape(labels.shape)
        if (labels == "").any():
            raise UsageError("Some labels are empty. Give every sample a class, or remove those without.")
    elif target != "classification":
        labels = labels.astype(np.float64)
    elif np.isfinite(labels).all():
        if (labels % 1).any():
            raise UsageError("Some labels have fractions, so they are not classes. Use --set task.target=regression.")
        labels = labels.astype(np.int64)
        if labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
            return labels.argmax(axis=1)
    if sum(size > 1 for size in shape[1:]) > 1 or (labels.shape[1] > 1 and target != "regression"):
        raise UsageError(
            f"Each sample's label is {shape[1:]}, but {target} takes one label, or for regression a vector."
        )
    return labels if target == "regression" else labels[:, 0]
