"""An epoch's training batches. Each process embeds its share, and the loss sees the joined batch."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from mmbench.backbones.columns import Column
from mmbench.backbones.features import Features
from mmbench.engine.interfaces import Batch
from mmbench.errors import MMBenchError
from mmbench.ops import to_device
from mmbench.tasks.retrieval.corpus import Item, Split
from mmbench.tasks.retrieval.embedding import Columns, Embedder, encode_columns, item_tokens, load_columns
from mmbench.tasks.retrieval.method import RetrievalBatch
from mmbench.tasks.retrieval.stream import Stream


class _Draw(NamedTuple):
    split: Split
    texts: Column
    columns: Columns
    rows: np.ndarray
    picks: np.ndarray  # for each row, one of its captions


class Batches:
    def __init__(self, model: Embedder, stream: Stream | None, batch_size: int, views: int | str, seed: int) -> None:
        self._model, self._stream, self._views, self._seed = model, stream, views, seed
        self._count = stream.count if stream else len(model.inputs.splits["train"].items)
        # Batches are near-equal in size, so no item is dropped and none is alone, without a negative.
        self.steps = min(-(-self._count // batch_size), self._count // 2)

    def epoch(self, number: int) -> Iterator[Batch]:
        rng = np.random.default_rng([self._seed, number])
        draws = self._streamed(self._stream, rng.spawn(1)[0]) if self._stream else self._listed(rng)
        view = (number - 1) % self._views if isinstance(self._views, int) else int(rng.integers(1 << 20, 1 << 62))
        for draw in draws:
            yield Batch([draw.split.items[row].id for row in draw.rows], partial(self._load, view, draw))

    def _listed(self, rng: np.random.Generator) -> list[_Draw]:
        model, split = self._model, self._model.inputs.splits["train"]
        order, picks = rng.permutation(self._count), rng.integers([len(each) for each in split.captions])
        texts, columns = model.inputs.column("train", None, model.needs.text_tokens), model.columns("train")
        return [_Draw(split, texts, columns, rows, picks[rows]) for rows in np.array_split(order, self.steps)]

    def _streamed(self, stream: Stream, rng: np.random.Generator) -> Iterator[_Draw]:
        model, items = self._model, stream.shuffled(int(rng.integers(1 << 32)))
        smaller, larger = divmod(self._count, self.steps)
        for step in range(self.steps):
            drawn: list[Item] = list(islice(items, size := smaller + (step < larger)))
            if len(drawn) < size:
                raise MMBenchError("The training shards have changed since this run began.")
            split = Split(drawn, kinds=stream.kinds.names if stream.kinds else ())
            texts = model.inputs.passing(split, None, model.needs.text_tokens)
            columns = {name: model.inputs.passing(split, name, item_tokens(model.needs)) for name in model.modalities}
            yield _Draw(split, texts, columns, np.arange(size), rng.integers([len(each) for each in split.captions]))

    def _load(self, view: int, draw: _Draw, places: np.ndarray) -> Callable[[], RetrievalBatch]:
        """Decode now. The towers must run inside the model's forward pass, so that is left for later.

        `places` is always the whole batch, which is shared among the processes here.
        """
        model, runtime, (split, _, columns, rows, picks) = self._model, self._model.runtime, draw
        if (wanted := model.needs.captions) == "any":
            groups = np.array([split.captions[row][pick] for row, pick in zip(rows, picks, strict=True)])
            texts = self._load_texts(draw.texts, groups.tolist())
        else:
            groups = np.array([split.slots[row][: 1 if wanted == "first" else None] for row in rows])
            texts = self._load_slots(draw, groups)
        own_items = load_columns(columns, runtime.even_share(rows.tolist()), view)
        ids = [zlib.crc32(split.items[row].id.encode()) for row in rows]

        def batch() -> RetrievalBatch:
            embedded, gather = texts(), partial(runtime.gather, total=len(rows))
            items = model.embed_items(encode_columns(columns, own_items))
            joined = {name: features.map(gather) for name, features in items.items()}
            return RetrievalBatch(embedded, joined, *(to_device(each, runtime.device) for each in (groups, ids)))

        return batch

    def _load_texts(self, column: Column, rows: Sequence[int]) -> Callable[[], Features]:
        method, runtime = self._model.method, self._model.runtime
        own = column.load(runtime.even_share(rows))
        return lambda: method.embed_texts(column.encode(own)).map(partial(runtime.gather, total=len(rows)))

    def _load_slots(self, draw: _Draw, groups: np.ndarray) -> Callable[[], Features]:
        """(B, M) texts. Each distinct one is encoded once, beside others of its length, which saves padding."""
        distinct = sorted(set(groups.flat), key=lambda row: (len(draw.split.texts[row]), row))
        parts = [
            self._load_texts(draw.texts, part.tolist())
            for part in np.array_split(distinct, groups.shape[1])
            if len(part)
        ]
        place = {row: index for index, row in enumerate(distinct)}
        places = to_device([[place[row] for row in own] for own in groups], self._model.runtime.device)
        return lambda: Features.join([part() for part in parts])[places]
