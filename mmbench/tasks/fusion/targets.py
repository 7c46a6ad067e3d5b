"""Between labels as the data has them and the numbers that a method learns."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mmbench.tasks.fusion.task import FusionTask


class Targets:
    """Classes are numbered. Values to regress are standardised, so that one learning rate suits any unit."""

    def __init__(self, task: FusionTask, scaling: Sequence[Sequence[float]] | None = None) -> None:
        self.kind, labels = task.about.target, task.samples.labels
        self.labels = labels if task.classes is None else task.classes.searchsorted(labels)
        self.outputs = len(task.classes) if task.classes is not None else labels.shape[-1] if labels.ndim > 1 else 1
        self.steps = labels.shape[1:-1]  # (T,) if every step has a target
        self._mean, self._deviation = np.zeros(1), np.ones(1)
        if scaling:
            self._mean, self._deviation = map(np.array, scaling)
        elif self.kind == "regression":
            trained = labels[task.rows["train"]].reshape(-1, self.outputs)
            self._mean, self._deviation = (
                trained.mean(axis=0),
                np.where(np.ptp(trained, axis=0), trained.std(axis=0), 1),
            )

    @property
    def scaling(self) -> list[list[float]]:
        return [self._mean.tolist(), self._deviation.tolist()]

    def for_method(self, rows: np.ndarray) -> Tensor:
        if self.kind == "classification":
            return torch.from_numpy(self.labels[rows])
        values = self.labels[rows].reshape(len(rows), *self.steps, self.outputs)
        return torch.from_numpy((values - self._mean) / self._deviation).float()

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """A method's outputs, in the form of `labels`."""
        if self.kind == "classification":
            return outputs.argmax(axis=1)
        return (outputs * self._deviation + self._mean).reshape(len(outputs), *self.labels.shape[1:])
