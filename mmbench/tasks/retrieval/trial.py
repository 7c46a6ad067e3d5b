"""One retrieval method with one seed: its training, its validation and its test."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from mmbench.engine.interfaces import Batch, Conditions, Outcome, Trial
from mmbench.errors import UsageError
from mmbench.media.sources import TOWER_OF
from mmbench.tasks.retrieval.batches import Batches
from mmbench.tasks.retrieval.diagnostics import diagnose, recall_by_kind
from mmbench.tasks.retrieval.embedding import Embedder
from mmbench.tasks.retrieval.method import RetrievalData, RetrievalMethod
from mmbench.tasks.retrieval.scoring import metrics, rank_split
from mmbench.tasks.retrieval.task import RetrievalTask


class RetrievalTrial(Trial):
    method: RetrievalMethod
    model: Embedder
    couples_examples = True

    def __init__(self, task: RetrievalTask, model: Embedder, conditions: Conditions, seed: int) -> None:
        self.task, self.conditions, self.seed = task, conditions, seed
        self.model, self.method, self.towers = model, model.method, model.towers

    @property
    def steps_per_epoch(self) -> int:
        return self._batches.steps

    def prepare(self) -> None:
        if self.conditions.tuning == "zero-shot":
            self.method.prepare(RetrievalData(partial(self.model.items, "test", embedded=False)))
        else:
            self.method.prepare(self._data("train"))

    def fit(self) -> None:
        if self.task.stream:
            raise UsageError("A method with its own `fit` takes all training data at once, so it cannot be streamed.")
        self.method.fit(self._data("train"), self._data("val"))

    def batches(self, epoch: int) -> Iterator[Batch]:
        return self._batches.epoch(epoch)

    def validate(self) -> float:
        texts, items, split = self.model.texts("val"), self.model.items("val"), self.task.splits["val"]
        return rank_split(self.method, texts, items, split, self.model.needs.rerank, self.model.runtime).mean_recall()

    def test(self) -> Outcome:
        texts, items, split = self.model.texts("test"), self.model.items("test"), self.task.splits["test"]
        rank = partial(rank_split, self.method, texts, split=split, runtime=self.model.runtime)
        outputs: dict[str, np.ndarray] = {}
        ranking = rank(items, rerank=self.model.needs.rerank, outputs=outputs if self.keeps_outputs else None)
        found = diagnose(ranking, texts, items, split, self.task.directions) | self.method.diagnose(items)
        for name in (None, *self.conditions.modalities):
            if name is None or self.task.kinds[name] == "text":
                found[f"truncated_{name or 'captions'}"] = self._count_truncated(name)
        rankings = {"": ranking} | {name: rank(part, rerank=0) for name, part in self.method.parts(items).items()}
        table = not split.classification and (len(rankings) > 1 or len(split.kinds) > 1)
        details = (
            {"recall_by_kind": {name: recall_by_kind(each, split) for name, each in rankings.items()}} if table else {}
        )
        return Outcome(metrics(ranking, self.task.directions), found, details, outputs)

    def keepsake(self) -> tuple[dict[str, Any], np.ndarray]:
        task = self.task
        towers = {name: TOWER_OF[task.kinds[name]] for name in self.conditions.modalities}
        shape = {"towers": towers, "caption_kinds": list(task.caption_kinds(self.model.needs))}
        return shape, np.union1d(task.marks("train"), task.marks("val"))

    @cached_property
    def _batches(self) -> Batches:
        views = self.conditions.preprocessing["views"]
        return Batches(self.model, self.task.stream, self.task.options.batch_size, views, self.seed)

    def _count_truncated(self, modality: str | None) -> int:
        """How many test texts the tower cut short. Cuts in any split are noted."""
        splits = self.task.splits_read(self.conditions)
        counts = {split: self.model.inputs.column(split, modality, 0).truncated() for split in splits}
        names = (
            {"train": f"the first {len(self.task.splits['train'].items):,} training samples"}
            if self.task.stream and "train" in splits
            else {}
        )
        if cut := ", ".join(f"{count:,} in {names.get(split, split)}" for split, count in counts.items() if count):
            self.task.note(f"Some {modality or 'caption'} texts were cut to the text encoder's length: {cut}.")
        return counts["test"]

    def _data(self, split: str) -> RetrievalData:
        pairs = torch.tensor(self.task.splits[split].pairs, device=self.model.runtime.device)
        return RetrievalData(partial(self.model.items, split, False), partial(self.model.texts, split, False), pairs)
