"""Grounding's predictions: a box for each sentence, as x1, y1, x2, y2 in pixels, or none."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmbench.engine.interfaces import Answers, Outcome
from mmbench.errors import MMBenchError, UsageError
from mmbench.tasks import predictions as files
from mmbench.tasks.grounding import scoring
from mmbench.tasks.grounding.scenes import examples

if TYPE_CHECKING:
    from mmbench.tasks.grounding.task import GroundingTask


class GroundingAnswers(Answers):
    def __init__(self, task: GroundingTask) -> None:
        self.task = task

    def questions(self, seeds: Sequence[int]) -> dict[str, list[dict[str, Any]]]:
        tables = {}
        for split, scenes in self.task.scenes.items():
            sentences = [(scene, expression) for scene in scenes for expression in scene.expressions]
            tables[split] = [
                {
                    "id": name,
                    "image": scene.path,
                    "size": scene.size,
                    "text": expression.text,
                    "boxes": expression.boxes,
                }
                | ({"candidates": scene.objects} if self.task.options.candidates == "true" else {})
                for name, (scene, expression) in zip(self._ids(split), sentences, strict=True)
            ]
        return tables

    def write(self, path: Path, outputs: Mapping[str, np.ndarray]) -> None:
        pairs = [pair for split, boxes in outputs.items() for pair in zip(self._ids(split), boxes, strict=True)]
        files.write_lines(
            path, ({"id": name, "box": box.tolist() if np.isfinite(box).all() else None} for name, box in pairs)
        )

    def mark(self, path: Path) -> Outcome:
        by_split = {split: self._ids(split) for split in self.task.tests}
        ids = [name for own in by_split.values() for name in own]
        given = files.read_keyed(path, ids, "box", ("x1", "y1", "x2", "y2"))
        boxes = files.as_numbers([[None] * 4 if box is None else box for box in given], ids, path, 4)
        if scoring.unusable_counts(boxes)["inverted_boxes"] > max(2, len(boxes) / 5):
            raise UsageError(
                f"In {path}, over a fifth of the boxes end before they begin. Give x1, y1, x2, y2, not sizes."
            )
        parts = np.split(boxes, np.cumsum([len(own) for own in by_split.values()])[:-1])
        try:
            return scoring.outcome(dict(zip(by_split, parts, strict=True)), self.task.scenes, str(path))
        except MMBenchError as error:
            raise UsageError(str(error)) from None

    def _ids(self, split: str) -> list[str]:
        """One picture may be in several splits, with other sentences."""
        return [f"{split}/{name}" for name in examples(self.task.scenes[split]).ids]
