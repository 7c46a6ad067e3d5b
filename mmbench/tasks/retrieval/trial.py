"""One retrieval method with one seed: its batches, its validation and its test."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmbench.backbones.columns import Column
from mmbench.backbones.features import Features
from mmbench.engine.interfaces import Conditions, Outcome, Trial
from mmbench.media.sources import Source
from mmbench.options import MethodOptions
from mmbench.runtime import Runtime
from mmbench.tasks.retrieval.diagnostics import diagnose
from mmbench.tasks.retrieval.inputs import Inputs
from mmbench.tasks.retrieval.method import Items, RetrievalBatch, RetrievalContext, RetrievalData, RetrievalMethod
from mmbench.tasks.retrieval.scoring import Ranking, metrics, rank_split
from mmbench.tasks.retrieval.task import RetrievalTask

Columns = dict[str, Column]
# Runs the towers on this process's share of a batch. The numbers name the texts of the whole batch.
Batch = Callable[[], tuple[Features, Items, list[int]]]


class TrainingModel(nn.Module):
    """Each process embeds its share. The loss sees the joined batch, so all its rows are negatives."""

    def __init__(self, method: RetrievalMethod, towers: nn.Module, runtime: Runtime) -> None:
        super().__init__()
        self.method, self.towers, self._runtime = method, towers, runtime

    def forward(self, batch: Batch) -> Tensor:
        texts, items, groups = batch()
        gather = partial(self._runtime.gather, total=len(groups))
        texts = self.method.embed_texts(texts).map(gather)
        items = {name: features.map(gather) for name, features in self.method.embed_items(items).items()}
        return self.method.loss(RetrievalBatch(texts, items, torch.tensor(groups, device=self._runtime.device)))


class RetrievalTrial(Trial):
    method: RetrievalMethod

    def __init__(
        self,
        task: RetrievalTask,
        runtime: Runtime,
        inputs: Inputs,
        method: type[RetrievalMethod],
        options: MethodOptions,
        conditions: Conditions,
        seed: int,
    ) -> None:
        self.task, self.runtime, self.inputs, self.conditions, self.seed = task, runtime, inputs, conditions, seed
        self.needs = options.needs()
        self.towers = inputs.towers
        self.method = method(options, self._context())
        self.model = TrainingModel(self.method, self.towers, runtime)

    @property
    def steps_per_epoch(self) -> int:
        # Batches are near-equal in size, so no item is dropped and none is alone, without a negative.
        count = len(self.task.splits["train"].items)
        return min(-(-count // self.task.options.batch_size), count // 2)

    def prepare(self) -> None:
        if self.conditions.tuning == "zero-shot":
            self.method.prepare(RetrievalData(partial(self._items, "test", 0, lambda items: items)))
        else:
            self.method.prepare(self._data("train"))

    def fit(self) -> None:
        self.method.fit(self._data("train"), self._data("val"))

    def batches(self, epoch: int) -> Iterator[Batch]:
        captions = self.task.splits["train"].captions
        rng = np.random.default_rng([self.seed, epoch])
        order, picks = rng.permutation(len(captions)), rng.integers([len(each) for each in captions])
        views = self.conditions.preprocessing["views"]
        view = int(rng.integers(1 << 20, 1 << 62)) if views == "fresh" else (epoch - 1) % views
        texts = self.inputs.column("train", None, self.needs.text_tokens)
        columns = self._columns("train", self.needs.tokens)

        def load(rows: np.ndarray) -> Batch:
            """Decode now. The towers must run inside the model's forward pass, so that is left for later."""
            text_rows = [captions[row][picks[row]] for row in rows]
            own_texts = texts.load(self.runtime.even_share(text_rows))
            own_items = _load(columns, self.runtime.even_share(rows.tolist()), view)
            return lambda: (texts.encode(own_texts), _encode(columns, own_items), text_rows)

        return self._loaded(load, np.array_split(order, self.steps_per_epoch))

    def validate(self) -> float:
        return self._rank("val")[0].mean_recall()

    def test(self) -> Outcome:
        ranking, texts, items = self._rank("test")
        found = diagnose(ranking, texts, items, self.task.splits["test"], self.task.directions)
        for name in (None, *self.conditions.modalities):
            if name is None or self.task.kinds[name] == "text":
                found[f"truncated_{name or 'captions'}"] = self._count_truncated(name)
        return Outcome(metrics(ranking, self.task.directions), found)

    def _count_truncated(self, modality: str | None) -> int:
        """How many test texts the tower cut short. Cuts in any split are noted."""
        splits = self.task.splits_read(self.conditions)
        counts = {split: self.inputs.column(split, modality, 0).truncated() for split in splits}
        if cut := ", ".join(f"{count:,} in {split}" for split, count in counts.items() if count):
            self.task.note(f"Some {modality or 'caption'} texts were cut to the text encoder's length: {cut}.")
        return counts["test"]

    def _context(self) -> RetrievalContext:
        width, token_width = self.inputs.widths(None, self.needs.text_tokens)
        widths = {name: self.inputs.widths(name, self.needs.tokens) for name in self.conditions.modalities}
        return RetrievalContext(
            text_width=width,
            widths={name: pair[0] for name, pair in widths.items()},
            aligned=frozenset(filter(self.inputs.aligned, widths)),
            text_token_width=token_width,
            token_widths={name: pair[1] for name, pair in widths.items()},
            seed=self.seed,
            encode_texts=self._encode_texts,
        )

    def _encode_texts(self, texts: Sequence[str]) -> Tensor:
        column = self.inputs.own_texts([Source("text", text) for text in texts])
        return self._through({"": column}, len(texts), lambda features: features)[""].pooled

    def _rank(self, split: str) -> tuple[Ranking, Features, Items]:
        texts = self._texts(split, self.needs.text_tokens, self.method.embed_texts)
        items = self._items(split, self.needs.tokens, self.method.embed_items)
        ranking = rank_split(self.method, texts, items, self.task.splits[split], self.needs.rerank, self.runtime)
        return ranking, texts, items

    def _data(self, split: str) -> RetrievalData:
        pairs = torch.tensor(self.task.splits[split].pairs, device=self.runtime.device)
        return RetrievalData(
            partial(self._items, split, 0, lambda x: x), partial(self._texts, split, 0, lambda x: x), pairs
        )

    def _columns(self, split: str, tokens: int) -> Columns:
        return {name: self.inputs.column(split, name, tokens) for name in self.conditions.modalities}

    def _texts(self, split: str, tokens: int, embed: Callable[[Features], Features]) -> Features:
        columns, count = {"": self.inputs.column(split, None, tokens)}, len(self.task.splits[split].texts)
        return self._through(columns, count, lambda features: {"": embed(features[""])})[""]

    def _items(self, split: str, tokens: int, embed: Callable[[Items], Items]) -> Items:
        return self._through(self._columns(split, tokens), len(self.task.splits[split].items), embed)

    def _through(self, columns: Columns, count: int, embed: Callable[[Items], Items]) -> Items:
        """All rows of `columns`, through the towers and then through `embed` in float32."""
        size = self.task.options.batch_size if self.towers else 512
        batches = [range(start, min(count, start + size)) for start in range(0, count, size)]
        # Cached features are not worth sending between processes; the towers' work is.
        shared = bool(self.towers) and self.runtime.processes > 1
        results = []
        for loaded in self._loaded(partial(_load, columns), self.runtime.share(batches) if shared else batches):
            with self.runtime.autocast(), torch.no_grad():
                features = _encode(columns, loaded)
            results.append({name: each.to("cpu") if shared else each for name, each in embed(features).items()})
        if shared:
            results = self.runtime.unshare(results)
        return {name: Features.join([each[name] for each in results]).to(self.runtime.device) for name in results[0]}

    def _loaded(self, load: Callable[[Any], Any], batches: Sequence[Any]) -> Iterator[Any]:
        """Only trainable towers have anything to decode."""
        return self.runtime.read_ahead(load, batches) if self.towers else map(load, batches)


def _load(columns: Columns, rows: Sequence[int], view: int = 0) -> dict[str, Any]:
    return {name: column.load(rows, view) for name, column in columns.items()}


def _encode(columns: Columns, loaded: dict[str, Any]) -> Items:
    return {name: column.encode(loaded[name]) for name, column in columns.items()}
