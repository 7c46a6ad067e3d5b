"""One classification method with one seed: its batches, its validation and its test."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmbench.engine.interfaces import Batch, Outcome, Trial
from mmbench.engine.method import Objective
from mmbench.errors import MMBenchError, UsageError
from mmbench.ops import to_device
from mmbench.options import MethodOptions
from mmbench.runtime import Runtime
from mmbench.storage.hashing import file_digests, marks_of
from mmbench.tasks.base_to_novel.images import Album, Images
from mmbench.tasks.base_to_novel.method import (
    Classes,
    ClassificationBatch,
    ClassificationContext,
    ClassificationMethod,
)
from mmbench.tasks.base_to_novel.metrics import hits, metrics
from mmbench.tasks.base_to_novel.task import FewShotTask
from mmbench.tasks.testing import over_split

_TEST_BATCH = 64
_LOGITS = " logits"  # no part has such a name


class Labelled(NamedTuple):
    album: Album
    classes: Classes
    labels: Tensor


class FewShotTrial(Trial):
    method: ClassificationMethod

    def __init__(
        self,
        task: FewShotTask,
        runtime: Runtime,
        context: ClassificationContext,
        shots: Sequence[Labelled],
        tests: Mapping[str, Labelled],
        method: type[ClassificationMethod],
        options: MethodOptions,
    ) -> None:
        """`shots` has the training and validation sets, or nothing if the method is not trained."""
        self.task, self.runtime, self.shots, self.tests, self.seed = task, runtime, shots, tests, context.seed
        self.validates_every_epoch = task.options.select == "best"
        if shots and self.validates_every_epoch and not len(shots[1].labels):
            raise UsageError("task.select=best needs validation images, and the shots leave none.")
        self.method, self.towers = method(options, context), nn.Module()
        self.model = Objective(self.method, self.towers, self._loss)

    @property
    def steps_per_epoch(self) -> int:
        """As in CoOp, an incomplete last batch is left out of that epoch, unless it is the only one."""
        return max(1, len(self.shots[0].labels) // self.task.options.batch_size)

    def fit(self) -> None:
        train, validation = (self._batch(each, np.arange(len(each.labels))) for each in self.shots)
        self.method.fit(train, validation if len(validation.labels) else None)

    def batches(self, epoch: int) -> Iterator[Batch]:
        shots, options = self.shots[0], self.task.options
        rng = np.random.default_rng([self.seed, epoch])
        order, fresh = rng.permutation(len(shots.labels)), int(rng.integers(1 << 20, 1 << 62))

        def load(rows: np.ndarray, view: int, places: np.ndarray) -> ClassificationBatch:
            return self._batch(shots, rows[places], view)

        for step in range(self.steps_per_epoch):
            rows = order[step * options.batch_size :][: options.batch_size]
            view = fresh if options.views == "fresh" else (epoch + step - 1) % options.views
            yield Batch([shots.album.pictures[row].id for row in rows], partial(load, rows, view))

    def validate(self) -> float | None:
        return float(self._hits(self.shots[1], "Validating")[""].mean()) if len(self.shots[1].labels) else None

    def test(self) -> Outcome:
        found = {name: self._hits(each, f"Testing on {name}") for name, each in self.tests.items()}
        outputs = {name: own.pop(_LOGITS) for name, own in found.items() if _LOGITS in own}
        drawn = {
            name: [picture.id for picture in each.album.pictures]
            for name, each in zip(("shots", "validation_shots"), self.shots, strict=False)
        }
        parts = list(dict.fromkeys(part for own in found.values() for part in own if part))
        return Outcome(metrics(found), self.method.diagnose(), {"parts": parts, **drawn}, outputs)

    def keepsake(self) -> tuple[dict[str, Any], np.ndarray]:
        contents = file_digests(picture.path for each in self.shots for picture in each.album.pictures)
        shape = {"classes": list(self.task.train.keys), "epochs": self.task.options.epochs}
        return shape, marks_of(contents.values())

    def _loss(self, batch: ClassificationBatch) -> Tensor:
        # The towers choose their own precision. Cosines times 100 need float32.
        with torch.autocast(self.runtime.device.type, enabled=False):
            return self.method.loss(batch)

    def _batch(self, labelled: Labelled, rows: np.ndarray, view: int = 0) -> ClassificationBatch:
        labels = to_device(labelled.labels[rows], self.runtime.device)
        return ClassificationBatch(Images(labelled.album, rows, view, self.seed), labelled.classes, labels)

    def _hits(self, labelled: Labelled, label: str) -> dict[str, np.ndarray]:
        """Each picture's credit under the method's logits, called "", and under each of its parts."""
        count = len(labelled.labels)
        if (embedded := self.method.embed_classes(labelled.classes)) is None:
            blank = np.broadcast_to(np.float32("nan"), (count, len(labelled.classes.names)))
            return {"": np.full(count, np.nan)} | ({_LOGITS: blank} if self.keeps_outputs else {})

        def credit(rows: np.ndarray) -> dict[str, np.ndarray]:
            batch = self._batch(labelled, rows)
            every = {"": self.method.logits(batch.images, embedded), **self.method.parts(batch.images, embedded)}
            logits = {name: self._checked(each, batch).float().cpu().numpy() for name, each in every.items()}
            found = {name: hits(each, labelled.labels[rows].numpy()) for name, each in logits.items()}
            return found | ({_LOGITS: logits[""]} if self.keeps_outputs else {})

        return over_split(self.runtime, label, np.arange(count), _TEST_BATCH, np.asarray, credit)

    def _checked(self, logits: Tensor, batch: ClassificationBatch) -> Tensor:
        name, expected = type(self.method).__name__, (len(batch.labels), len(batch.classes.names))
        if logits.shape != expected:
            raise MMBenchError(f"{name} must give logits of shape {expected}, but gave {tuple(logits.shape)}.")
        if not logits.isfinite().all():
            raise MMBenchError(f"{name} gave logits that are not finite. Try --set backbone.precision=fp32.")
        return logits
