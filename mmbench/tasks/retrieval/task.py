"""The retrieval family's planning: splits, modalities, missing media and the protocol. It imports no torch."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mmbench.backbones.resolve import Backbone
from mmbench.engine.interfaces import Budget, Conditions, Session, Task
from mmbench.errors import NotApplicable, UsageError, some_of, unknown
from mmbench.leaderboard.records import Protocol
from mmbench.media.sources import TOWER_OF
from mmbench.options import Needs, Tuning
from mmbench.specs import TaskSpec
from mmbench.storage.hashing import digest
from mmbench.tasks.retrieval.corpus import Corpus, Item, Split, shuffled
from mmbench.tasks.retrieval.inspection import fingerprint, inspected, with_digests
from mmbench.tasks.retrieval.options import RetrievalOptions
from mmbench.tasks.retrieval.standard import deviations
from mmbench.tasks.splits import SPLITS

# The score matrix of a split is held in float32: 16 GB at this size.
MAX_PAIRS = 4_000_000_000
_HELD_OUT_SHARE, _HELD_OUT_MOST = 0.1, 500


class RetrievalTask(Task):
    def __init__(self, spec: TaskSpec, options: RetrievalOptions, data: Path | None, limit: int | None) -> None:
        super().__init__(spec, options, data, limit)
        self.untrainable = "this data has no training split"  # a reader may know a better reason
        self.corpus = self.read(data)
        self.kinds = self.corpus.kinds
        self.splits: dict[str, Split] = {}  # those that runs will read; `protocol` fills it
        self._items = {split: shuffled(items) for split, items in self.corpus.splits.items() if items}
        self._check_splits()
        self._held_out = self._choose_training()
        self._partial = self._choose_test()

    @abstractmethod
    def read(self, data: Path | None) -> Corpus: ...

    @property
    def budget(self) -> Budget | None:
        options = self.options
        return Budget(options.epochs, options.batch_size, options.select) if "train" in self._items else None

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
        preprocessing = {k: v for name in names for k, v in self.options.sampling.relevant_to(self.kinds[name]).items()}
        if tuning != "zero-shot":
            preprocessing["views"] = self.options.views or (1 if tuning == "heads" else "fresh")
        return towers, {key: value for key, value in preprocessing.items() if value is not None}

    def protocol(self, conditions: Sequence[Conditions]) -> Protocol:
        everything = {name for each in conditions for name in each.modalities}
        kept = {}
        for split, items in self._items.items():
            modalities = {name for each in conditions if split in self.splits_read(each) for name in each.modalities}
            kept[split] = with_digests(self._without_skipped(split, items, everything))
            if modalities:
                self.splits[split] = Split(self._checked(split, kept[split], modalities), self.corpus.classes)
        self._check_overlap(kept)
        test = self.splits["test"]
        queries = len(test.pairs)
        counts = {"classes": len(test.texts)} if test.classification else {"queries": queries}
        counts["test items"] = len(test.items)
        identity: dict[str, Any] = {split: fingerprint(items) for split, items in kept.items()}
        if self.budget:
            counts |= {"training items": len(kept["train"]), "validation items": len(kept["val"])}
            identity["budget"] = self.budget.as_dict()
        if test.classification:
            identity |= {"classes": digest(test.texts), "template": self.options.template}
        return Protocol(
            task=self.spec.name,
            family=self.spec.family,
            version=self.spec.version,
            identity=identity,
            main_metric="top1" if test.classification else f"{self.directions[0]}_r1",
            n=queries,
            counts=counts,
            synthetic=self.spec.synthetic,
            partial=self._partial,
            deviations=deviations(self.spec.record, kept["test"], queries, counts) if self.spec.record else [],
            examples=test.examples(),
            held_out=[item.id for item in kept["val"]] if self._held_out else [],
        )

    def session(self, runtime: Any, backbone: Backbone, wanted: Sequence[tuple[Conditions, Needs]]) -> Session:
        from mmbench.tasks.retrieval.session import RetrievalSession

        return RetrievalSession(self, runtime, backbone, wanted)

    def splits_read(self, conditions: Conditions) -> list[str]:
        return ["test"] if conditions.tuning == "zero-shot" else list(SPLITS)

    def _check_splits(self) -> None:
        if "test" not in self._items:
            raise UsageError("The test list is empty.")
        seen: dict[str, str] = {}
        for split in SPLITS:
            ids = [item.id for item in self._items.get(split, ())]
            if both := [name for name in ids if name in seen]:
                raise UsageError(f"These items are in both {seen[both[0]]} and {split}: {some_of(sorted(both))}.")
            seen |= dict.fromkeys(ids, split)

    def _choose_training(self) -> bool:
        """Return whether validation items had to be taken from the training split."""
        train = self._items.get("train")
        if train is None:
            self._items.pop("val", None)
            self.note(f"Running zero-shot: {self.untrainable}.")
            return False
        if "val" in self._items:
            return False
        if len(train) < 4:
            raise UsageError(f"{len(train)} training items are too few: it takes 2 to train on and 2 to validate.")
        count = min(_HELD_OUT_MOST, max(2, round(len(train) * _HELD_OUT_SHARE)))
        self._items |= {"val": train[:count], "train": train[count:]}
        self.note(f"There is no validation split, so {count:,} of the {len(train):,} training items are held out.")
        return True

    def _choose_test(self) -> bool:
        """Return whether `--limit` left items out."""
        test = self._items["test"]
        if self.options.captions == "first":
            test = [replace(item, captions=item.captions[:1]) for item in test]
        if self.options.gallery == "audio-only-subset":
            # An item whose sound is broken stays, so that it is reported like any other fault.
            heard = [bool(item.sources or item.faults) for item in inspected(test, ["audio"])]
            if not any(heard):
                raise UsageError("task.gallery=audio-only-subset leaves nothing: no test item has sound.")
            self.note(f"Keeping the {sum(heard):,} of {len(test):,} test items that have sound.")
            test = [item for item, keep in zip(test, heard, strict=True) if keep]
        self._items["test"] = test[: self.limit]
        for split, items in self._items.items():
            texts = len(self.corpus.classes) or sum(len(item.captions) for item in items)
            if split != "train" and texts * len(items) > MAX_PAIRS:
                raise UsageError(
                    f"The {split} split has {texts:,} texts and {len(items):,} items, but at most {MAX_PAIRS:,} pairs "
                    "can be ranked. Use a smaller split, or --limit."
                )
        return len(self._items["test"]) < len(test)

    @cached_property
    def _named_modalities(self) -> list[str]:
        for name in self.options.modalities or ():
            if name not in self.kinds:
                raise unknown("modality", name, [*self.kinds, *self.corpus.unused_columns])
        return [name for name in self.kinds if name in (self.options.modalities or ())]

    def _default_modalities(self, backbone: Backbone, tuning: Tuning) -> list[str]:
        """With training, all that the data has. Without, the first that pre-training aligned with text."""
        target, *others = self.kinds
        if tuning != "zero-shot":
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

    def _without_skipped(self, split: str, items: list[Item], modalities: set[str]) -> list[Item]:
        if self.options.missing != "skip":
            return items
        if skipped := {item.id for item in inspected(items, modalities) if item.faults}:
            self.note(f"Skipping {len(skipped):,} of {len(items):,} {split} items: {some_of(sorted(skipped), 5)}.")
        if len(skipped) == len(items):
            raise UsageError(f"task.missing=skip leaves no {split} item: all {len(items):,} lack a usable file.")
        return [item for item in items if item.id not in skipped]

    def _checked(self, split: str, items: list[Item], modalities: set[str]) -> list[Item]:
        items = inspected(items, modalities)
        if faulty := sorted((item for item in items if item.faults), key=lambda item: item.id):
            if self.options.missing == "error":
                lines = [f"{i.id}: {'; '.join(f'{name}: {why}' for name, why in i.faults.items())}" for i in faulty]
                listing = some_of(lines, separator="\n  ")
                raise UsageError(
                    f"{len(faulty):,} of {len(items):,} {split} items have missing or undecodable media:\n  {listing}\n"
                    "Add or repair the files, choose other task.modalities, or leave those items out with "
                    "--set task.missing=skip, which makes another protocol."
                )
            self.note(f"Masking the missing or broken files of {split} items: {some_of((i.id for i in faulty), 5)}.")
        if split == "train" and len(items) < 2:
            raise UsageError("Training needs at least 2 items, since each is the other's negative.")
        for name in filter(modalities.__contains__, self.kinds):
            lacking = sum(name not in item.sources for item in items)
            if lacking == len(items) and split != "val":
                raise UsageError(f"No {split} item has any {name}. Leave it out of task.modalities.")
            if lacking and split == "test":
                self.note(f"{lacking:,} of {len(items):,} test items have no {name}; they stay, with it masked.")
        return items

    def _check_overlap(self, splits: dict[str, list[Item]]) -> None:
        """One file on both sides is a leak. Equal copies are only reported: published splits have some."""
        target = next(iter(self.kinds))
        learned = [s for split in ("train", "val") for item in splits.get(split, ()) if (s := item.sources.get(target))]
        paths, contents = {source.path for source in learned}, {source.digest for source in learned}
        tested = {item.id: source for item in splits["test"] if (source := item.sources.get(target))}
        if leaked := sorted(name for name, source in tested.items() if source.path in paths):
            raise UsageError(f"The {target} files of these test items are also trained on: {some_of(leaked)}.")
        if copies := sorted(name for name, source in tested.items() if source.digest in contents):
            self.note(f"{len(copies):,} test items are byte for byte equal to training items: {some_of(copies, 5)}.")
