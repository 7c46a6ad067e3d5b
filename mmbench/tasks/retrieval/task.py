"""The retrieval family's planning: splits, modalities and the protocol. It imports no torch."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.backbones.resolve import Backbone
from mmbench.engine.interfaces import Answers, Budget, Conditions, Session, Task
from mmbench.engine.origin import Origin
from mmbench.errors import NotApplicable, UsageError, some_of, unknown
from mmbench.leaderboard.records import Protocol
from mmbench.media.sources import TOWER_OF, Kind
from mmbench.options import Needs, Tuning
from mmbench.specs import TaskSpec
from mmbench.storage.hashing import among, digest, marks_of
from mmbench.tasks.audit import Inventory, Specimen
from mmbench.tasks.captions import numbered
from mmbench.tasks.retrieval.answers import RetrievalAnswers
from mmbench.tasks.retrieval.corpus import Corpus, Item, Split
from mmbench.tasks.retrieval.inspection import fingerprint, inspected, with_digests
from mmbench.tasks.retrieval.missing import MissingMedia
from mmbench.tasks.retrieval.options import RetrievalOptions
from mmbench.tasks.retrieval.overlap import copies_of_training, item_hashes
from mmbench.tasks.retrieval.partition import Partition
from mmbench.tasks.retrieval.standard import deviations
from mmbench.tasks.splits import SPLITS


class RetrievalTask(Task):
    def __init__(self, spec: TaskSpec, options: RetrievalOptions, data: Path | None, limit: int | None) -> None:
        super().__init__(spec, options, data, limit)
        self.untrainable = "this data has no training split"  # a reader may know a better reason
        self.corpus = self.read(data)
        self.kinds = self.corpus.kinds
        self.splits: dict[str, Split] = {}  # those that runs will read; `protocol` fills it

    def inventory(self) -> Inventory:
        splits, target = {}, next(iter(self.kinds))
        for split, items in self.corpus.splits.items():
            splits[split] = [
                Specimen(
                    item.id,
                    item.sources[target].content if target in item.sources else "",
                    [f"{name}: {fault}" for name, fault in seen.faults.items()],
                    ["without sound"]
                    * (self.kinds.get("audio") == "audio" and "audio" not in {*seen.sources, *seen.faults}),
                )
                for item, seen in zip(with_digests(items), inspected(items, self.kinds), strict=True)
            ]
        test, sizes = self.corpus.splits["test"], {split: len(own) for split, own in splits.items()}
        counts = {"training items": sum(sizes.values()) - len(test), "classes": len(self.corpus.classes)}
        queries = sum(len(item.captions) for item in test)
        return Inventory(splits, deviations(self.spec.record, test, queries, counts) if self.spec.record else [])

    def arrange(self) -> None:
        self._partition = Partition(self.corpus, self.options, self.limit, self.note)
        self._items, self.stream = self._partition.items, self._partition.stream
        self.offered: dict[str, list[Item]] = {}  # every split with its files' hashes; `protocol` fills it
        self._validating = False
        if "train" not in self._items:
            self.note(f"Running zero-shot: {self.untrainable}.")

    @abstractmethod
    def read(self, data: Path | None) -> Corpus: ...

    @property
    def budget(self) -> Budget | None:
        return Budget.of(self.options) if "train" in self._items else None

    @property
    def directions(self) -> tuple[str, str]:
        """The prefixes of the metrics, such as `t2v` and `v2t`."""
        letter = next(iter(self.kinds.values()))[0]
        return f"t2{letter}", f"{letter}2t"

    @property
    def modalities(self) -> list[str]:
        return self._named_modalities or list(self.kinds)

    def inputs(
        self, backbone: Backbone, tuning: Tuning, only: Sequence[str] | None
    ) -> tuple[dict[str, str], dict[str, Any]]:
        names = only or self._named_modalities or self._default_modalities(backbone, tuning)
        towers = {name: TOWER_OF[self.kinds[name]] for name in names}
        for name, tower in towers.items():
            if tuning == "zero-shot" and not backbone.aligned(tower):
                raise NotApplicable(
                    f"{name} would be encoded by {backbone.provider(tower).name}, whose space is not aligned with "
                    f"{backbone.main.name}'s text, so it means nothing without training. Train on data with a training "
                    f"split, leave {name} out of task.modalities, or use a backbone that aligned it "
                    f"(--backbone {'clap' if tower == 'audio' else 'siglip'})."
                )
        if tuning == "zero-shot" and not backbone.main.pretrained:
            self.note(f"{backbone.main.name} has no pretrained weights, so without training it scores at chance.")
        preprocessing = self._preprocessing(names)
        if tuning != "zero-shot":
            preprocessing["views"] = self.options.views or (1 if tuning == "heads" else "fresh")
        return towers, preprocessing

    def inputs_of(self, origin: Origin, backbone: Backbone) -> tuple[dict[str, str], dict[str, Any]]:
        if origin.family != self.spec.family:
            return super().inputs_of(origin, backbone)
        names = self.modalities_of(origin)
        return {name: TOWER_OF[self.kinds[name]] for name in names}, self._preprocessing(names)

    def modalities_of(self, origin: Origin) -> list[str]:
        theirs = origin.shape["towers"]
        # One modality may go by another name here, such as video for what was trained on pictures.
        names = self._named_modalities or (list(self.kinds)[:1] if len(theirs) == 1 else list(theirs))
        towers = {name: TOWER_OF[self.kinds[name]] for name in names if name in self.kinds}
        if list(towers.values()) != list(theirs.values()) or (len(theirs) > 1 and list(towers) != list(theirs)):
            raise UsageError(
                f"{origin.method} was trained on {' and '.join(theirs)}, but would get "
                f"{' and '.join(towers) or 'none'} here. This task has {', '.join(self.kinds)}; see task.modalities."
            )
        return names

    def meet(
        self, method: str, needs: Needs, backbone: Backbone, modalities: Sequence[str], tuning: Tuning
    ) -> dict[str, Any]:
        if needs.trunk and [self.kinds[name] for name in modalities] != ["image"]:
            raise NotApplicable(
                f"{method} reads one still picture an item, but would get {' and '.join(modalities)}. "
                "Choose a task with pictures, or one modality with task.modalities."
            )
        if needs.captions == "any" or tuning == "zero-shot":
            return {}
        train = self._items["train"]
        if needs.trunk and (blank := [item.id for item in train if modalities[0] not in {*item.sources, *item.faults}]):
            raise NotApplicable(f"{method} cannot train on items without a picture: {some_of(blank, 5)}.")
        if needs.trunk and self.options.missing == "mask":
            raise NotApplicable(f"With its picture masked, an item has nothing for {method}. Use task.missing=skip.")
        if (
            needs.captions == "all"
            and len(sizes := self.stream.sizes if self.stream else {len(i.captions) for i in train}) > 1
        ):
            raise NotApplicable(
                f"{method} needs equally many captions for each training picture, but they have {min(sizes)} to "
                f"{max(sizes)}. `mmbench caption` writes such a set."
            )
        if "train" not in self._partition.caption_kinds:
            if len(train[0].captions) > 1:
                self.note("The training captions have no kinds, so which branch a caption goes to is arbitrary.")
            return {}
        # The protocol does not see the order of an item's captions, which for this method decides their kinds.
        return {} if self.stream else {"caption_order": digest([item.captions for item in train])[:8]}

    def caption_kinds(self, needs: Needs) -> Sequence[str]:
        """The names of the training captions' places, for a method that tells them apart."""
        if needs.captions == "any" or "train" not in self._items:
            return numbered(1)
        kinds = self._partition.caption_kinds.get("train")
        return kinds.names if kinds else numbered(len(self._items["train"][0].captions))

    def test_on_validation(self) -> None:
        if "val" not in self._items:
            super().test_on_validation()
        self._items["test"], self._validating = self._items["val"][: self.limit], True
        kinds = self._partition.caption_kinds
        kinds.pop("test", None)
        kinds.update({"test": kinds["val"]} if "val" in kinds else {})

    def answers(self) -> Answers:
        return RetrievalAnswers(self)

    def test_hashes(self) -> list[tuple[str, str]]:
        return self._hashes("test")

    def protocol(self, conditions: Sequence[Conditions]) -> Protocol:
        everything = {name for each in conditions for name in each.modalities}
        kept, kinds = self.offered, self._partition.caption_kinds
        missing = MissingMedia(self.options.missing, self.kinds, self.note)
        for split, items in self._items.items():
            modalities = {name for each in conditions if split in self.splits_read(each) for name in each.modalities}
            kept[split] = with_digests(missing.without_skipped(split, items, everything))
            if modalities:
                checked = missing.checked(split, kept[split], modalities)
                self.splits[split] = Split(checked, self.corpus.classes, kinds[split].names if split in kinds else ())
        if not self._validating:
            self._check_overlap()
        test = self.splits["test"]
        queries = len(test.pairs)
        counts = {"classes": len(test.texts)} if test.classification else {"queries": queries}
        counts["test items"] = len(test.items)
        identity: dict[str, Any] = {split: fingerprint(items) for split, items in kept.items()}
        if self.stream:
            identity["train"] = self.stream.fingerprint
        if self.budget:
            trained = self.stream.count if self.stream else len(kept["train"])
            counts |= {"training items": trained, "validation items": len(kept["val"])}
            identity["budget"] = self.budget.as_dict()
        if test.classification:
            identity |= {"classes": digest(test.texts), "template": self.options.template}
        found = (
            deviations(self.spec.record, kept["test"], queries, counts)
            if self.spec.record and not self._validating
            else []
        )
        found += ["other training data than the task's own"] * bool(self.options.train)
        found += [
            f"{split} captions are model-generated, by {', '.join(own.models)}"
            for split, own in kinds.items()
            if own.models
        ]
        return Protocol(
            task=self.spec.name,
            family=self.spec.family,
            version=self.spec.version,
            identity=identity,
            main_metric="top1" if test.classification else f"{self.directions[0]}_r1",
            n=queries,
            counts=counts,
            synthetic=self.spec.synthetic,
            partial=self._partition.partial,
            deviations=found,
            examples=test.examples(),
            held_out=[item.id for item in kept["val"]] if self._partition.held_out else [],
        )

    def session(self, runtime: Any, backbone: Backbone, wanted: Sequence[tuple[Conditions, Needs]]) -> Session:
        from mmbench.tasks.retrieval.session import RetrievalSession

        return RetrievalSession(self, runtime, backbone, wanted)

    def splits_read(self, conditions: Conditions) -> list[str]:
        return ["test"] if conditions.tuning == "zero-shot" else list(SPLITS)

    def _preprocessing(self, modalities: Sequence[str]) -> dict[str, Any]:
        kinds: list[Kind] = [*(self.kinds[name] for name in modalities), "text"]
        return {k: v for kind in kinds for k, v in self.options.sampling.relevant_to(kind).items() if v is not None}

    @cached_property
    def _named_modalities(self) -> list[str]:
        for name in self.options.modalities or ():
            if name not in self.kinds:
                raise unknown("modality", name, [*self.kinds, *self.corpus.unused_columns])
        return [name for name in self.kinds if name in (self.options.modalities or ())]

    def _default_modalities(self, backbone: Backbone, tuning: Tuning) -> list[str]:
        """With training, all that the data has. Without, the first that pre-training aligned with text."""
        target, *others = self.kinds
        if tuning != "zero-shot" and not self.options.train:
            found = {name: [split for split in ("train", "test") if self._found(name, split)] for name in others}
            for name, splits in found.items():
                if len(splits) == 1:
                    self.note(f"Only the {splits[0]} split has {name}, so it is not used.")
            return [target, *(name for name, splits in found.items() if len(splits) == 2)]
        media = [name for name, kind in self.kinds.items() if kind != "text" and backbone.aligned(TOWER_OF[kind])]
        chosen = next((name for name in media if name == target or self._found(name, "test")), target)
        if chosen != target:
            self.note(f"{backbone.main.name} cannot encode {target}, so untrained methods use {chosen} in its place.")
        return [chosen]

    def _found(self, modality: str, split: str) -> bool:
        """Whether any item has this modality. Broken files count, so that they are reported and not passed over."""
        items = self._items[split]
        # Looking at a few first spares probing every file in the usual case.
        return any(i.sources or i.faults for some in (items[:16], items[16:]) for i in inspected(some, [modality]))

    def _hashes(self, split: str) -> list[tuple[str, str]]:
        id_space = self.spec.record and (self.spec.record.id_space or self.spec.name)
        return item_hashes(self.offered[split], next(iter(self.kinds)), id_space)

    def marks(self, split: str) -> np.ndarray:
        if self.stream and split == "train":
            return self.stream.marks
        return marks_of(each for _, each in self._hashes(split))

    def _check_overlap(self) -> None:
        """Equal copies in a task's own splits are only reported, since published splits have some."""
        for split in ["test"] + ["val"] * (not self._partition.held_out) if self.options.train else ():
            if seen := among(self._hashes(split), self.marks("train")):
                raise UsageError(
                    f"task.train holds {len(seen):,} of the {split} pictures: {some_of(seen, 5)}. Take them out of it."
                )
        if copies := copies_of_training(self.offered, next(iter(self.kinds))):
            self.note(f"{len(copies):,} test items are byte for byte equal to training items: {some_of(copies, 5)}.")
