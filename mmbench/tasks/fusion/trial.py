"""One fusion method with one seed: its batches, its validation and its test."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmbench.engine.interfaces import Batch, Outcome, Trial
from mmbench.engine.method import Objective
from mmbench.errors import MMBenchError
from mmbench.ops import to_device
from mmbench.options import MethodOptions
from mmbench.runtime import Runtime
from mmbench.storage.hashing import marks_of
from mmbench.tasks.fusion.columns import Column, StoredColumn
from mmbench.tasks.fusion.method import FusionBatch, FusionContext, FusionData, FusionInputs, FusionMethod
from mmbench.tasks.fusion.metrics import MAIN_METRIC, metrics
from mmbench.tasks.fusion.robustness import damaged, robustness
from mmbench.tasks.fusion.splits import id_hashes
from mmbench.tasks.fusion.stream import Streams
from mmbench.tasks.fusion.targets import Targets
from mmbench.tasks.fusion.task import FusionTask
from mmbench.tasks.testing import over_split

# Without gradients a pass takes this many steps, or values, if that is more than a training batch has.
_PASS_STEPS, _PASS_VALUES = 4096, 1 << 21
_SMALL_STEP = 10**8  # multiplications, up to which a second thread was not seen to help


class Loaded(NamedTuple):
    rows: np.ndarray
    columns: dict[str, Any]


class FusionTrial(Trial):
    method: FusionMethod

    def __init__(
        self,
        task: FusionTask,
        runtime: Runtime,
        columns: Mapping[str, Column],
        towers: nn.Module,
        method: type[FusionMethod],
        options: MethodOptions,
        seed: int,
        trained_as: Mapping[str, Any] | None = None,
    ) -> None:
        """`trained_as` is the `keepsake` of weights from elsewhere."""
        self.task, self.runtime, self.columns, self.towers, self.seed = task, runtime, columns, towers, seed
        self.targets = Targets(task, trained_as["targets"] if trained_as else None)
        self._keys = torch.from_numpy((id_hashes(np.char.add(f"{seed} ", task.samples.ids)) >> 32).astype(np.int64))
        context = FusionContext(
            shapes={name: column.shape for name, column in columns.items()},
            steps={name: task.longest(name) for name in columns},
            aligned=task.about.aligned or len(columns) == 1,
            target=task.about.target,
            outputs=self.targets.outputs,
            per_step=bool(self.targets.steps),
            seed=seed,
        )
        if trained_as:
            context = replace(context, steps=trained_as["steps"])
        self.method = method(options, context)
        self.model = Objective(self.method, towers, lambda loaded: self.method.loss(self.batch(loaded)))

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.task.rows["train"]) // self.task.options.batch_size)

    @property
    def is_small(self) -> bool:
        """Every weight is used at every step of every sample, and a CNN's at every pixel."""
        context = self.method.context
        products = self.weights * self.task.options.batch_size * max(context.steps.values(), default=1)
        return products <= _SMALL_STEP and not context.pictures

    def fit(self) -> None:
        def data(rows: np.ndarray) -> FusionData:
            return FusionData(lambda: self.batch(self._load(rows)).inputs, self._targets(rows))

        self.method.fit(data(self.task.rows["train"]), data(self.task.rows["val"]))

    def batches(self, epoch: int) -> Iterator[Batch]:
        def load(rows: np.ndarray, places: np.ndarray) -> Loaded:
            return self._load(rows[places])

        order = np.random.default_rng([self.seed, epoch]).permutation(self.task.rows["train"])
        for rows in np.array_split(order, self.steps_per_epoch):
            yield Batch(self.task.samples.ids[rows].tolist(), partial(load, rows))

    def batch(self, loaded: Loaded) -> FusionBatch:
        return FusionBatch(self._inputs(self._streams(loaded), loaded.rows), self._targets(loaded.rows))

    def validate(self) -> float:
        """Accuracy for classes; otherwise the loss, negated."""
        outputs = torch.from_numpy(self._outputs("val"))
        targets = self.targets.for_method(self.task.rows["val"])
        if self.targets.kind == "classification":
            return 100 * (outputs.argmax(dim=1) == targets).double().mean().item()
        return -self.method.context.loss(outputs, targets).item()

    def test(self) -> Outcome:
        task, labels = self.task, self.targets.labels[self.task.rows["test"]]
        started = self.runtime.clock()
        outputs = self._outputs("test")
        details: dict[str, Any] = {"inference_seconds": self.runtime.clock() - started, "sha256": task.samples.sha256}
        scores = metrics(self.targets.kind, self.targets.predictions(outputs), labels)
        if task.options.noise != "off":
            found = self._over("test", self._damaged_outputs)
            pairs = {
                damage: (each, found[damage, "scored"]) for (damage, part), each in found.items() if part == "outputs"
            }
            clean = scores[MAIN_METRIC[self.targets.kind]]
            more, details["robustness"] = robustness(task, labels, clean, pairs, self.targets.predictions)
            details["robustness"]["noise"] = {name: column.noise_kind for name, column in self.columns.items()}
            scores |= more
        diagnostics = self._over("test", self._diagnostics)
        means = {name: float(np.nanmean(each)) for name, each in diagnostics.items() if np.isfinite(each).any()}
        given = {"logits": outputs} if task.classes is not None else {"values": self.targets.predictions(outputs)}
        return Outcome(scores, means, details, given)

    def keepsake(self) -> tuple[dict[str, Any], np.ndarray]:
        task, stored = self.task, {k: each for k, each in self.columns.items() if isinstance(each, StoredColumn)}
        shape = task.form([*stored]) | {"modalities": list(self.columns), "steps": dict(self.method.context.steps)}
        shape["scaling"] = {
            name: [each.tolist() for each in own.scaling] for name, own in stored.items() if own.scaling
        }
        seen = task.hashes(np.concatenate([task.rows["train"], task.rows["val"]]))
        return shape | {"targets": self.targets.scaling}, marks_of(each for _, each in seen)

    def _outputs(self, split: str) -> np.ndarray:
        return self._over(split, lambda rows, streams: {"outputs": self._predict(streams, rows)})["outputs"]

    def _damaged_outputs(self, rows: np.ndarray, clean: Streams) -> dict[tuple[Any, str], np.ndarray]:
        found = {}
        for damage, streams, scored in damaged(self.task, self.columns, rows, clean):
            found[damage, "outputs"], found[damage, "scored"] = self._predict(streams, rows), scored
        return found

    def _diagnostics(self, rows: np.ndarray, streams: Streams) -> dict[str, np.ndarray]:
        found = self.method.diagnose(self._inputs(streams, rows))
        return {name: values.float().cpu().numpy() for name, values in found.items()}

    def _predict(self, streams: Streams, rows: np.ndarray) -> np.ndarray:
        inputs = self._inputs(streams, rows)
        outputs, name = self.method(inputs), type(self.method).__name__
        if outputs.shape != (expected := (*inputs.target_shape, self.targets.outputs)):
            raise MMBenchError(f"{name} must give outputs of shape {expected}, but gave {tuple(outputs.shape)}.")
        if not outputs.isfinite().all():
            raise MMBenchError(
                f"{name} gave outputs that are not finite. Try task.standardise=true or a lower method.lr."
            )
        return outputs.float().cpu().numpy()

    def _over[K](self, split: str, work: Callable[[np.ndarray, Streams], dict[K, np.ndarray]]) -> dict[K, np.ndarray]:
        """`work` on every row of a split."""
        rows = self.task.rows[split]
        lengths = np.array([column.lengths[rows] for column in self.columns.values()] or [np.ones(len(rows), int)])
        values = max(1, sum(int(np.prod(column.shape)) for column in self.columns.values()))
        size = max(self.task.options.batch_size, min(_PASS_STEPS, _PASS_VALUES // values) // max(1, lengths.max()))
        order = lengths.sum(axis=0).argsort(kind="stable")  # samples of like length share a pass, which saves padding
        return over_split(
            self.runtime,
            f"Testing on {split}",
            order,
            size,
            lambda places: self._load(rows[places]),
            lambda loaded: work(loaded.rows, self._streams(loaded)),
        )

    def _load(self, rows: np.ndarray) -> Loaded:
        return Loaded(rows, {name: column.load(rows) for name, column in self.columns.items()})

    def _streams(self, loaded: Loaded) -> Streams:
        keys = to_device(self._keys[loaded.rows], self.runtime.device)
        return {name: column.encode(loaded.columns[name], keys) for name, column in self.columns.items()}

    def _inputs(self, streams: Streams, rows: np.ndarray) -> FusionInputs:
        if self.method.context.aligned and streams:
            steps = max(stream.mask.shape[1] for stream in streams.values())
            streams = {name: stream.padded_to(steps) for name, stream in streams.items()}
        return FusionInputs(streams, (len(rows), *self.targets.steps))

    def _targets(self, rows: np.ndarray) -> Tensor:
        return to_device(self.targets.for_method(rows), self.runtime.device)
