"""One classification method with one seed: its batches, its validation and its test."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmbench.backbones.prompting import FrozenTowers
from mmbench.console import progress
from mmbench.engine.interfaces import Outcome, Trial
from mmbench.errors import MMBenchError, UsageError
from mmbench.options import MethodOptions
from mmbench.runtime import Runtime
from mmbench.tasks.base_to_novel.images import Album, Images
from mmbench.tasks.base_to_novel.method import (
    Classes,
    ClassificationBatch,
    ClassificationContext,
    ClassificationMethod,
)
from mmbench.tasks.base_to_novel.metrics import hits, metrics
from mmbench.tasks.base_to_novel.task import FewShotTask

_TEST_BATCH = 64


class Labelled(NamedTuple):
    album: Album
    classes: Classes
    labels: Tensor


class TrainingModel(nn.Module):
    def __init__(self, method: ClassificationMethod, runtime: Runtime) -> None:
        super().__init__()
        self.method, self._runtime = method, runtime

    def forward(self, share: tuple[ClassificationBatch, float]) -> Tensor:
        # The towers choose their own precision. Cosines times 100 need float32.
        with torch.autocast(self._runtime.device.type, enabled=False):
            return self._runtime.mean_loss(self.method.loss(share[0]), share[1])


class FewShotTrial(Trial):
    method: ClassificationMethod

    def __init__(
        self,
        task: FewShotTask,
        runtime: Runtime,
        towers: FrozenTowers,
        base: Classes,
        shots: Sequence[Labelled],
        tests: Mapping[str, Labelled],
        method: type[ClassificationMethod],
        options: MethodOptions,
        seed: int,
    ) -> None:
        """`shots` has the training and validation sets, or nothing if the method is not trained."""
        self.task, self.runtime, self.shots, self.tests, self.seed = task, runtime, shots, tests, seed
        self.validates_every_epoch = task.options.select == "best"
        if shots and self.validates_every_epoch and not len(shots[1].labels):
            raise UsageError("task.select=best needs validation images, and the shots leave none.")
        classes, width = base.features.shape
        self.method = method(options, ClassificationContext(width, classes, task.options.epochs, seed, towers))
        self.towers = nn.Module()
        self.model = TrainingModel(self.method, runtime)

    @property
    def steps_per_epoch(self) -> int:
        """As in CoOp, an incomplete last batch is left out of that epoch, unless it is the only one."""
        return max(1, len(self.shots[0].labels) // self.task.options.batch_size)

    def fit(self) -> None:
        train, validation = (self._batch(each, np.arange(len(each.labels))) for each in self.shots)
        self.method.fit(train, validation if len(validation.labels) else None)

    def batches(self, epoch: int) -> Iterator[tuple[ClassificationBatch, float]]:
        shots, options = self.shots[0], self.task.options
        rng = np.random.default_rng([self.seed, epoch])
        order, fresh = rng.permutation(len(shots.labels)), int(rng.integers(1 << 20, 1 << 62))
        for step in range(self.steps_per_epoch):
            rows, weight = self.runtime.weighted_share(order[step * options.batch_size :][: options.batch_size])
            view = fresh if options.views == "fresh" else (epoch + step - 1) % options.views
            yield self._batch(shots, rows, view), weight

    def validate(self) -> float | None:
        return float(self._hits(self.shots[1], "Validating")[""].mean()) if len(self.shots[1].labels) else None

    def test(self) -> Outcome:
        found = {name: self._hits(each, f"Testing on {name}") for name, each in self.tests.items()}
        drawn = {
            name: [picture.id for picture in each.album.pictures]
            for name, each in zip(("shots", "validation_shots"), self.shots, strict=False)
        }
        parts = list(dict.fromkeys(part for own in found.values() for part in own if part))
        return Outcome(metrics(found), self.method.diagnose(), {"parts": parts, **drawn})

    def _batch(self, labelled: Labelled, rows: np.ndarray, view: int = 0) -> ClassificationBatch:
        labels = labelled.labels[rows].to(self.runtime.device)
        return ClassificationBatch(Images(labelled.album, rows, view, self.seed), labelled.classes, labels)

    def _hits(self, labelled: Labelled, label: str) -> dict[str, np.ndarray]:
        """Each picture's credit under the method's logits, called "", and under each of its parts."""
        count = len(labelled.labels)
        if (embedded := self.method.embed_classes(labelled.classes)) is None:
            return {"": np.full(count, np.nan)}
        own = self.runtime.share(
            [np.arange(start, min(count, start + _TEST_BATCH)) for start in range(0, count, _TEST_BATCH)]
        )
        results = []
        with progress(label, len(own), plain=False) as advance:
            for rows in own:
                batch = self._batch(labelled, rows)
                every = {"": self.method.logits(batch.images, embedded), **self.method.parts(batch.images, embedded)}
                results.append(
                    {name: hits(self._checked(logits, batch), batch.labels) for name, logits in every.items()}
                )
                advance(1)
        return self.runtime.joined(results)

    def _checked(self, logits: Tensor, batch: ClassificationBatch) -> Tensor:
        name, expected = type(self.method).__name__, (len(batch.labels), len(batch.classes.names))
        if logits.shape != expected:
            raise MMBenchError(f"{name} must give logits of shape {expected}, but gave {tuple(logits.shape)}.")
        if not logits.isfinite().all():
            raise MMBenchError(f"{name} gave logits that are not finite. Try --set backbone.precision=fp32.")
        return logits
