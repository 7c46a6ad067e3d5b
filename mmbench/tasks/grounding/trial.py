"""One grounding method with one seed: its batches, its validation and its test."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from mmbench.engine.interfaces import Batch, Conditions, Outcome, Trial
from mmbench.engine.method import Objective
from mmbench.ops import to_device
from mmbench.options import MethodOptions
from mmbench.storage.hashing import marks_of
from mmbench.tasks.grounding import scoring
from mmbench.tasks.grounding.encoders import Encoders
from mmbench.tasks.grounding.inputs import Expressions, Pictures
from mmbench.tasks.grounding.method import GroundingBatch, GroundingContext, GroundingMethod
from mmbench.tasks.grounding.sampling import Drawn, draw_expressions, every_expression, swapped_texts
from mmbench.tasks.grounding.scenes import Scene
from mmbench.tasks.grounding.task import HELD_OUT, GroundingTask, scene_hashes
from mmbench.tasks.testing import over_split

TEST_BATCH = 8


class GroundingTrial(Trial):
    method: GroundingMethod

    def __init__(
        self,
        task: GroundingTask,
        encoders: Encoders,
        method: type[GroundingMethod],
        options: MethodOptions,
        conditions: Conditions,
        seed: int,
    ) -> None:
        self.task, self.encoders, self.runtime, self.seed = task, encoders, encoders.runtime, seed
        self._trained_here = conditions.tuning != "zero-shot"
        for split in [*task.tests, *(["train", HELD_OUT] * self._trained_here)]:
            encoders.fill(split, [scene.source for scene in task.scenes[split]], _texts(task.scenes[split]))
        self.method, self.towers = method(options, self._context(options)), encoders.towers
        self.model = Objective(self.method, self.towers, self.method.loss)

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.task.scenes["train"]) // self.task.options.batch_size)

    def fit(self) -> None:
        splits = (self.task.scenes[split] for split in ("train", HELD_OUT))
        self.method.fit(*(self._batch(own, list(map(every_expression, own))) for own in splits))

    def batches(self, epoch: int) -> Iterator[Batch]:
        scenes = self.task.scenes["train"]

        def load(rows: np.ndarray, places: np.ndarray) -> GroundingBatch:
            batch = self._drawn([scenes[row] for row in rows[places]], [[epoch, row] for row in rows[places]])
            batch.pictures.decode_ahead()
            return batch

        for rows in np.array_split(
            np.random.default_rng([self.seed, epoch]).permutation(len(scenes)), self.steps_per_epoch
        ):
            yield Batch([scenes[row].id for row in rows], partial(load, rows))

    def validate(self) -> float:
        """With the mean IoU, since accuracy alone often ties on few pictures."""
        iou = scoring.overlaps(self._predictions(HELD_OUT), self.task.scenes[HELD_OUT])
        return float(50 * ((iou >= 0.5).mean() + iou.mean()))

    def test(self) -> Outcome:
        task, predictions = self.task, {split: self._predictions(split) for split in self.task.tests}
        outcome = scoring.outcome(predictions, task.scenes, type(self.method).__name__)
        texts = _texts([scene for split in task.tests for scene in task.scenes[split]])
        found = {**outcome.diagnostics, "truncated_expressions": self.encoders.truncated(texts)}
        if found["truncated_expressions"]:
            task.note(f"{found['truncated_expressions']:,} test expressions were cut to a text encoder's length.")
        own_findings = self.method.diagnose(self._held_out) if self._trained_here else {}
        found |= {key: value for key, value in own_findings.items() if isinstance(value, int | float)}
        curves = {key: list(value) for key, value in own_findings.items() if not isinstance(value, int | float)}
        return replace(
            outcome, diagnostics=found, details={**outcome.details, **({"curves": curves} if curves else {})}
        )

    def keepsake(self) -> tuple[dict[str, Any], np.ndarray]:
        return {}, marks_of(each for _, each in scene_hashes(self.task.scenes["train"] + self.task.scenes[HELD_OUT]))

    def _context(self, options: MethodOptions) -> GroundingContext:
        maps, width = [], 0
        if options.needs().maps:
            scene = self.task.scenes[self.task.tests[0]][0]
            with torch.no_grad():
                maps = [(each.shape[1], each.shape[2], each.shape[3]) for each in self.encoders.maps([scene.source])]
                tokens = self.encoders.texts([scene.expressions[0].text]).tokens
            width = 0 if tokens is None else tokens.shape[2]
        return GroundingContext(maps, width, self.task.options.expressions, self.seed)

    @cached_property
    def _training_texts(self) -> list[str]:
        return sorted(set(_texts(self.task.scenes["train"])))

    def _held_out(self) -> Iterator[GroundingBatch]:
        scenes = self.task.scenes[HELD_OUT]
        for rows in self.runtime.passes(np.arange(len(scenes)), TEST_BATCH):
            yield self._drawn([scenes[row] for row in rows], [[0, row] for row in rows])

    def _drawn(self, scenes: Sequence[Scene], keys: Sequence[list[int]]) -> GroundingBatch:
        """A picture's draw depends on the seed and its key, and not on its batch."""
        draw = partial(draw_expressions, count=self.task.options.expressions, others=self._training_texts)
        rngs = (np.random.default_rng([self.seed, *key, 1]) for key in keys)
        return self._batch(scenes, [draw(scene, rng=rng) for scene, rng in zip(scenes, rngs, strict=True)])

    def _batch(self, scenes: Sequence[Scene], drawn: Sequence[Drawn]) -> GroundingBatch:
        most = max(len(boxes) for _, boxes in drawn)
        padded = [[*boxes, *[((0.0, 0.0, 0.0, 0.0), -1)] * (most - len(boxes))] for _, boxes in drawn]
        boxes, meant_by = (
            to_device([[each[n] for each in own] for own in padded], self.runtime.device) for n in (0, 1)
        )
        return GroundingBatch(
            self._pictures(scenes), Expressions(self.encoders, [texts for texts, _ in drawn]), boxes, meant_by
        )

    def _pictures(self, scenes: Sequence[Scene]) -> Pictures:
        return Pictures(self.encoders, scenes, self.task.options.candidates == "true")

    def _predictions(self, split: str) -> np.ndarray:
        scenes = self.task.scenes[split]
        swapped = swapped_texts(scenes, self.seed)

        def load(rows: np.ndarray) -> tuple[Pictures, Expressions]:
            (pictures := self._pictures([scenes[row] for row in rows])).decode_ahead()
            return pictures, Expressions(
                self.encoders, [_texts([scenes[row]]) for row in rows], [swapped[row] for row in rows]
            )

        def predict(inputs: tuple[Pictures, Expressions]) -> dict[str, np.ndarray]:
            return {split: scoring.as_boxes(self.method.predict(*inputs), len(inputs[1]), type(self.method).__name__)}

        order, counts = np.arange(len(scenes)), [len(scene.expressions) for scene in scenes]
        return over_split(self.runtime, f"Testing on {split}", order, TEST_BATCH, load, predict, counts)[split]


def _texts(scenes: Sequence[Scene]) -> list[str]:
    return [expression.text for scene in scenes for expression in scene.expressions]
