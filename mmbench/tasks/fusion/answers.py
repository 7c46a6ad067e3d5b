"""Fusion's predictions: for each sample a class's label, or values in the unit of the labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmbench.engine.interfaces import Answers, Outcome
from mmbench.tasks import predictions as files
from mmbench.tasks.fusion.metrics import metrics

if TYPE_CHECKING:
    from mmbench.tasks.fusion.task import FusionTask


class FusionAnswers(Answers):
    def __init__(self, task: FusionTask) -> None:
        self.task, self.field = task, "value" if task.classes is None else "label"
        self.ids: list[str] = task.samples.ids[task.rows["test"]].tolist()

    def questions(self, seeds: Sequence[int]) -> dict[str, list[dict[str, Any]]]:
        samples, names = self.task.samples, ("id", "group", self.field, "row", "stored_in")
        # A sample's place within its split of the file is how outside code finds its features.
        places = np.zeros(len(samples.ids), int)
        for split in np.unique(samples.splits):
            places[samples.splits == split] = np.arange((samples.splits == split).sum())
        columns = samples.ids, samples.groups, _plain(samples.labels), places, samples.splits
        return {
            split: [
                dict(zip(names, row, strict=True))
                for row in zip(*(c[np.sort(rows)].tolist() for c in columns), strict=True)
            ]
            for split, rows in self.task.rows.items()
        }

    def write(self, path: Path, outputs: Mapping[str, np.ndarray]) -> None:
        classes = self.task.classes
        values = _plain(outputs["values"]) if classes is None else classes[outputs["logits"].argmax(axis=1)]
        files.write_lines(
            path, ({"id": name, self.field: v} for name, v in zip(self.ids, values.tolist(), strict=True))
        )

    def mark(self, path: Path) -> Outcome:
        task, given = self.task, files.read_keyed(path, self.ids, self.field)
        labels = task.samples.labels[task.rows["test"]]
        if task.classes is None:
            files.require_finite(found := files.as_numbers(given, self.ids, path, labels[0].size), self.ids, path)
        else:
            names = [str(name).removesuffix(".0" * (task.classes.dtype.kind == "f")) for name in task.classes.tolist()]
            found, labels = (
                np.array(files.class_numbers(given, names, self.ids, path)),
                task.classes.searchsorted(labels),
            )
        return Outcome(metrics(task.about.target, found.reshape(labels.shape), labels), {})


def _plain(values: np.ndarray) -> np.ndarray:
    """One value for each sample is written as a number, and not as a list."""
    return values.ravel() if values.size == len(values) else values
