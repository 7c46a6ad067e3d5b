"""Zero-shot classification by a retrieval method that was trained elsewhere: class names are its texts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mmbench.backbones.resolve import Backbone
from mmbench.engine.interfaces import Conditions, Outcome, Session, Trial
from mmbench.engine.origin import Origin
from mmbench.errors import UsageError
from mmbench.media.sampling import Sampling
from mmbench.media.sources import Source
from mmbench.options import MethodOptions
from mmbench.runtime import Runtime
from mmbench.storage.hashing import file_digests
from mmbench.tasks.base_to_novel.metrics import hits, metrics
from mmbench.tasks.base_to_novel.sets import PictureSet
from mmbench.tasks.base_to_novel.task import FewShotTask
from mmbench.tasks.retrieval.corpus import Item, Split
from mmbench.tasks.retrieval.embedding import Embedder
from mmbench.tasks.retrieval.inputs import InputsByTuning, Material
from mmbench.tasks.retrieval.ranks import require_numbers
from mmbench.tasks.retrieval.scoring import score_matrix

_BATCH = 64


class TransferSession(Session):
    def __init__(self, task: FewShotTask, runtime: Runtime, backbone: Backbone) -> None:
        self.task = task
        splits = {name: _as_split(pictures) for name, pictures in task.tests.items()}
        self.inputs = InputsByTuning(Material({"image": "image"}, splits, Sampling(), 1, _BATCH), backbone, runtime)

    def trial(self, method: Any, options: MethodOptions, conditions: Conditions, seed: int) -> Trial:
        raise NotImplementedError("Nothing is trained in a transfer")

    def restored(self, method: Any, options: MethodOptions, conditions: Conditions, origin: Origin) -> Trial:
        inputs = self.inputs.get(origin.tuning, options, ["image"])
        model = Embedder(method, options, inputs, ["image"], origin.shape["caption_kinds"], origin.seed)
        return TransferTrial(self.task, model)


class TransferTrial(Trial):
    model: Embedder
    steps_per_epoch = 0

    def __init__(self, task: FewShotTask, model: Embedder) -> None:
        self.task, self.model, self.method, self.towers = task, model, model.method, model.towers

    def fit(self) -> None:
        raise NotImplementedError("Nothing is trained in a transfer")

    def batches(self, epoch: int) -> Iterator[Any]:
        return iter(())

    def validate(self) -> None:
        return None

    def test(self) -> Outcome:
        logits = {name: self._logits(name, pictures) for name, pictures in self.task.tests.items()}
        found = {
            name: {part: hits(each, self.task.tests[name].labels) for part, each in own.items()}
            for name, own in logits.items()
        }
        parts = [part for part in next(iter(found.values())) if part]
        return Outcome(metrics(found), {}, {"parts": parts}, {name: own[""] for name, own in logits.items()})

    def _logits(self, name: str, pictures: PictureSet) -> dict[str, np.ndarray]:
        model, device = self.model, self.model.runtime.device
        if count := model.inputs.column(name, None, 0).truncated():
            raise UsageError(f"{count} class names do not fit the text encoder with their template.")
        texts, items = model.texts(name), model.items(name)
        row_of = {text: row for row, text in enumerate(model.inputs.splits[name].texts)}
        classes = [row_of[text] for text in _prompts(pictures)]
        found = {}
        for part, embedded in {"": items, **model.method.parts(items)}.items():
            scores = score_matrix(model.method, texts, embedded, torch.arange(len(texts), device=device), model.runtime)
            require_numbers(scores)
            found[part] = scores[classes].T.float().cpu().numpy()
        return found


def _prompts(pictures: PictureSet) -> list[str]:
    return [pictures.template.replace("{}", name) for name in pictures.names]


def _as_split(pictures: PictureSet) -> Split:
    prompts, contents = _prompts(pictures), file_digests(picture.path for picture in pictures.pictures)
    items = [
        Item(each.id, (prompts[each.label],), {"image": Source("image", path=each.path, digest=contents[each.path])})
        for each in pictures.pictures
    ]
    return Split(items, prompts)
