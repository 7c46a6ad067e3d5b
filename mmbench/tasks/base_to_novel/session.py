"""What the classification runs of one command share: the frozen towers, their features, and the classes."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from mmbench.backbones.frozen import FrozenEncoder
from mmbench.backbones.prompting import FrozenTowers
from mmbench.backbones.resolve import Backbone
from mmbench.backbones.trainable import PartReader
from mmbench.engine.interfaces import Conditions, Session
from mmbench.engine.origin import Origin
from mmbench.errors import UsageError, some_of
from mmbench.media.sampling import Sampling
from mmbench.media.sources import Source
from mmbench.options import MethodOptions, Needs
from mmbench.runtime import Runtime
from mmbench.storage.atomic import write_atomically
from mmbench.storage.hashing import digest, read_memo
from mmbench.storage.locations import cache_folder
from mmbench.tasks.base_to_novel.images import Album
from mmbench.tasks.base_to_novel.method import Classes, ClassificationContext
from mmbench.tasks.base_to_novel.sets import PictureSet
from mmbench.tasks.base_to_novel.task import FewShotTask
from mmbench.tasks.base_to_novel.trial import FewShotTrial, Labelled


class FewShotSession(Session):
    def __init__(self, task: FewShotTask, runtime: Runtime, backbone: Backbone, wanted: Sequence[Needs]) -> None:
        self.task, self.runtime, self.backbone = task, runtime, backbone
        # If any run wants patches they are kept from the first pass, so that no picture is encoded twice.
        self._patches = any(needs.patches for needs in wanted)
        self._views = 1 if task.options.views == "fresh" else task.options.views
        sampling = Sampling(crops="wide")
        self._frozen, self._reader = (
            FrozenEncoder(backbone, sampling, runtime),
            PartReader(sampling, runtime, self._views),
        )
        self.towers = FrozenTowers(self._frozen.tower, runtime)
        self._base = self._classes(task.train)
        self._tests = {
            name: self._labelled(f"{name} images", each, self._classes(each)) for name, each in task.tests.items()
        }

    def trial(self, method: Any, options: MethodOptions, conditions: Conditions, seed: int) -> FewShotTrial:
        shots = []
        if conditions.tuning != "zero-shot":
            train, validation = self.task.shots(seed)
            # A method with its own `fit` gets the plain pictures.
            views = self._views if method.defines("loss") else 1
            shots = [
                self._labelled("shots", train, self._base, views),
                self._labelled("validation", validation, self._base),
            ]
        return self._trial(method, options, shots, self._tests, len(self._base.names), self.task.options.epochs, seed)

    def restored(self, method: Any, options: MethodOptions, conditions: Conditions, origin: Origin) -> FewShotTrial:
        keys = origin.shape["classes"]
        tests = {
            name: each._replace(classes=self._classes(self.task.tests[name].after_training_on(keys)))
            for name, each in self._tests.items()
        }
        return self._trial(method, options, [], tests, len(keys), origin.shape["epochs"], origin.seed)

    def _trial(
        self,
        method: Any,
        options: MethodOptions,
        shots: list[Labelled],
        tests: dict[str, Labelled],
        classes: int,
        epochs: int,
        seed: int,
    ) -> FewShotTrial:
        # A method that prompts the image tower may never read a test picture's frozen features.
        for each in shots[:1] if options.needs().pixels else [*shots, *tests.values()]:
            each.album.prepare()
        context = ClassificationContext(self._base.features.shape[1], classes, epochs, seed, self.towers)
        return FewShotTrial(self.task, self.runtime, context, shots, tests, method, options)

    def _labelled(self, label: str, pictures: PictureSet, classes: Classes, views: int = 1) -> Labelled:
        album = Album(label, pictures.pictures, views, self._patches, self._frozen, self._reader)
        return Labelled(album, classes, torch.from_numpy(pictures.labels))

    def _classes(self, pictures: PictureSet) -> Classes:
        names = self._as_the_backbone_reads(pictures.names)
        texts = [Source("text", pictures.template.replace("{}", name)) for name in names]
        self._frozen.encode("class names", "text", texts)
        column = self._frozen.column("text", texts)
        if count := column.truncated():
            longest = max(names, key=len)
            raise UsageError(
                f"{count} class names, such as {longest!r}, do not fit the text encoder with their template."
            )
        trained = None if pictures.trained is None else torch.tensor(pictures.trained, device=self.runtime.device)
        return Classes(names, column.encode(column.load(range(len(names)))).pooled, trained)

    def _as_the_backbone_reads(self, names: Sequence[str]) -> list[str]:
        """Names with equal tokens become one name, so that their classes tie exactly and rounding favours neither."""
        path = cache_folder("memo") / f"{digest('alike', self.backbone.main.revision, list(names))}.json"
        if not (memo := read_memo(path)):  # remembered, so that cached features need no model
            groups = defaultdict(list)
            for name in names:
                groups[tuple(self.towers.tokens(name).tolist())].append(name)
            memo = {"alike": [group for group in groups.values() if len(group) > 1]}
            write_atomically(path, json.dumps(memo).encode())
        if alike := [" = ".join(map(repr, group)) for group in memo["alike"]]:
            self.task.note(
                f"{self.backbone.main.name} reads these class names alike: {some_of(alike, 5, '; ')}. "
                "By name, their classes tie and share the credit."
            )
        first = {name: group[0] for group in memo["alike"] for name in group}
        return [first.get(name, name) for name in names]
