"""The base-to-novel family's planning: which classes train, which sets test, and the shots. It imports no torch."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmbench.backbones.resolve import Backbone
from mmbench.engine.interfaces import Answers, Budget, Conditions, Session, Task
from mmbench.engine.origin import Origin
from mmbench.errors import UsageError, some_of
from mmbench.leaderboard.records import Examples, Protocol
from mmbench.options import Needs, Tuning
from mmbench.specs import TaskSpec
from mmbench.storage.hashing import file_digests
from mmbench.tasks.audit import Inventory, Specimen
from mmbench.tasks.base_to_novel.answers import FewShotAnswers
from mmbench.tasks.base_to_novel.catalogue import STANDARD
from mmbench.tasks.base_to_novel.collection import Collection, by_class, shuffled
from mmbench.tasks.base_to_novel.metrics import SOURCE
from mmbench.tasks.base_to_novel.options import FewShotOptions
from mmbench.tasks.base_to_novel.sets import Contents, PictureSet, checked_contents, contents_and_faults
from mmbench.tasks.splits import shares_of_limit

MOST_CLASSES = 30_000
_VALIDATION_SHOTS = 4
# A larger training set is known by its file names, since only a few of its pictures are ever read.
_MOST_HASHED = 100_000


class FewShotTask(Task):
    def __init__(self, spec: TaskSpec, options: FewShotOptions, data: Path | None, limit: int | None) -> None:
        super().__init__(spec, options, data, limit)
        self.data = data
        self.source = self.read(data)

    def inventory(self) -> Inventory:
        splits = {}
        for split, pictures in self.source.splits.items():
            contents, faults = contents_and_faults([picture.path for picture in pictures], decode=True)
            splits[split] = [
                Specimen(each.id, contents.get(each.path, ""), [faults[each.path]] if each.path in faults else [])
                for each in pictures
            ]
        return Inventory(splits, self.source.deviations)

    def arrange(self) -> None:
        self.source, options = self._checked(self.source), self.options
        self.kind = (
            options.protocol if options.protocol != "auto" else "transfer" if options.targets else "base-to-novel"
        )
        count = len(self.source.names)
        if self.kind == "base-to-novel" and count < 4:
            raise UsageError(f"{count} classes are too few for two halves to choose in. Use task.protocol=few-shot.")
        self._trained = range(-(-count // 2) if self.kind == "base-to-novel" else count)
        self._keys = self.source.keys[: len(self._trained)]
        self._deviations = list(self.source.deviations)
        self._validating = self._from_retrieval = False
        self._choose_sets()
        halves = {"Classes": self.train.names}
        if self.kind == "base-to-novel":
            halves = {"Base classes": self.train.names, "Novel": self.tests["novel"].names}
        self.note(" ".join(f"{title}: {some_of(names, 5)}." for title, names in halves.items()))

    def _choose_sets(self) -> None:
        self.train, self._validation = (
            PictureSet.of(self.source, s, self._trained, self._keys) for s in ("train", "val")
        )
        whole = self._test_sets(self._trained)
        if empty := [name for name, each in whole.items() if not each.pictures]:
            raise UsageError(f"There is no test image for {' or '.join(empty)}.")
        sizes = {name: len(each.pictures) for name, each in whole.items()}
        kept = shares_of_limit(sizes, self.limit)
        self.tests = {name: each.with_pictures(each.pictures[: kept[name]]) for name, each in whole.items()}
        self._partial = kept != sizes
        self._check_training()

    def test_on_validation(self) -> None:
        """Data without a validation split gives up a fifth of each class's training pictures for it."""
        train, held = self.source.splits.get("train", []), self.source.splits.get("val")
        if not held:
            held = [each for own in by_class(shuffled(train, "val")).values() for each in own[: len(own) // 5]]
            train = sorted(set(train) - set(held))
        if not held:
            super().test_on_validation()
        self.source = replace(self.source, splits={"train": train, "val": held, "test": held})
        self.kind, self._validating = "few-shot" if self.transfers else self.kind, True
        self._choose_sets()

    def answers(self) -> Answers:
        return FewShotAnswers(self)

    @abstractmethod
    def read(self, data: Path | None) -> Collection: ...

    @abstractmethod
    def read_target(self, name: str, place: Path | None) -> Collection: ...

    @abstractmethod
    def default_targets(self, protocol: str) -> list[str]: ...

    @property
    def budget(self) -> Budget | None:
        return Budget.of(self.options) if self.train.pictures else None

    @property
    def modalities(self) -> list[str]:
        return ["image"]

    def shots(self, seed: int) -> tuple[PictureSet, PictureSet]:
        """The training and validation shots. They depend on the seed and the ids alone, so every method gets the same.

        A class with no validation images of its own takes training images that were not drawn.
        """
        count, pools = self.options.shots, (self.train.pictures, self._validation.pictures)
        train, validation = (by_class(shuffled(pool, ["shots", seed])) for pool in pools)
        drawn = [picture for label in sorted(train) for picture in train[label][:count]]
        spare = [
            (validation[label] or train[label][count:])[: min(count, _VALIDATION_SHOTS)] for label in sorted(train)
        ]
        checking = shuffled((picture for own in spare for picture in own), "order")
        return self.train.with_pictures(drawn), self.train.with_pictures(checking)

    def inputs(
        self, backbone: Backbone, tuning: Tuning, only: Sequence[str] | None
    ) -> tuple[dict[str, str], dict[str, Any]]:
        if tuning in ("lora", "full"):
            raise UsageError(f"The towers stay frozen in this family, so method.tuning cannot be {tuning}.")
        if not backbone.aligned("image"):
            raise UsageError(f"Classifying by name needs one model for text and images, unlike {backbone.main.name}.")
        if not backbone.main.pretrained:
            self.note(f"{backbone.main.name} has no pretrained weights, so class names mean nothing to it.")
        return {"image": "image"}, {}

    def inputs_of(self, origin: Origin, backbone: Backbone) -> tuple[dict[str, str], dict[str, Any]]:
        if origin.family == self.spec.family:
            novel = self.tests["novel"].keys if self.kind == "base-to-novel" else ()
            if met := sorted(set(novel) & set(origin.shape["classes"])):
                self.note(f"The checkpoint was trained on {len(met):,} of the novel classes: {some_of(met, 5)}.")
            return self.inputs(backbone, origin.tuning, None)
        self._from_retrieval = True
        if origin.family != "retrieval" or list(origin.shape["towers"].values()) != ["image"]:
            raise UsageError(
                f"{origin.method} was not trained on texts and pictures alone, so it cannot classify these."
            )
        return {"image": "image"}, {}

    def test_hashes(self) -> list[tuple[str, str]]:
        pictures = [picture for each in self.tests.values() for picture in each.pictures]
        contents = file_digests(picture.path for picture in pictures)
        return [(picture.id, contents[picture.path]) for picture in pictures]

    def protocol(self, conditions: Sequence[Conditions]) -> Protocol:
        options, pools = self.options, {"train": self.train, "val": self._validation}
        contents = {name: checked_contents(name, each.pictures, decode=True) for name, each in self.tests.items()}
        identity: dict[str, Any] = {"kind": "transfer" if self.transfers else self.kind}
        identity["tests"] = {name: each.fingerprint(contents[name]) for name, each in self.tests.items()}
        for split, pool in pools.items():
            hashed = len(pool.pictures) <= _MOST_HASHED
            identity[split] = pool.fingerprint(own := checked_contents(split, pool.pictures, False) if hashed else None)
            self._check_overlap(own, contents)
        if self.budget:
            identity["budget"] = {"shots": options.shots, **self.budget.as_dict(), "views": options.views}
            if self.kind == "base-to-novel" and self.spec.name in STANDARD and options.template is None:
                # A paper's recipe may give ImageNet fewer epochs than the other ten.
                budget = {key: value for key, value in identity["budget"].items() if f"task.{key}" not in self.recipe}
                budget |= {"recipe": "paper"} if self.recipe else {}
                identity["suite"] = {"size": len(STANDARD), "budget": budget, "hub": self.source.from_hub}
        ids = {name: [f"{name}/{picture.id}" for picture in each.pictures] for name, each in self.tests.items()}
        if len(ids) > 1:
            ids["all"] = [each for name, own in ids.items() if name != SOURCE for each in own]
        counts = {f"{name} images": len(each.pictures) for name, each in self.tests.items()}
        return Protocol(
            task=self.spec.name,
            family=self.spec.family,
            version=self.spec.version,
            identity=identity,
            main_metric="hm" if self.kind == "base-to-novel" else "accuracy",
            n=sum(counts.values()),
            counts=counts | {"training classes": len(self.train.names)},
            synthetic=self.spec.synthetic,
            partial=self._partial,
            deviations=self._deviations + [f"the template is {options.template!r}"] * bool(options.template),
            examples={name: Examples(own, list(range(len(own)))) for name, own in ids.items()},
        )

    def session(self, runtime: Any, backbone: Backbone, wanted: Sequence[tuple[Conditions, Needs]]) -> Session:
        if self._from_retrieval:
            from mmbench.tasks.base_to_novel.transfer import TransferSession

            return TransferSession(self, runtime, backbone)
        from mmbench.tasks.base_to_novel.session import FewShotSession

        return FewShotSession(self, runtime, backbone, [needs for _, needs in wanted])

    @property
    def transfers(self) -> bool:
        return self.kind not in ("base-to-novel", "few-shot")

    def _checked(self, collection: Collection) -> Collection:
        if not 2 <= len(collection.names) <= MOST_CLASSES:
            found = f"{len(collection.names):,}: {some_of(collection.names, 5)}"
            raise UsageError(f"There must be 2 to {MOST_CLASSES:,} classes, but the data has {found}.")
        ids = [picture.id for pictures in collection.splits.values() for picture in pictures]
        if len(set(ids)) < len(ids):
            repeated = sorted(name for name, count in Counter(ids).items() if count > 1)
            raise UsageError(f"These images are listed twice, within a split or in two: {some_of(repeated, 5)}.")
        for message in collection.notes:
            self.note(message)
        return replace(collection, template=self.options.template or collection.template)

    def _test_sets(self, trained: range) -> dict[str, PictureSet]:
        def tested(collection: Collection, labels: range | None = None) -> PictureSet:
            return PictureSet.of(collection, "test", labels or range(len(collection.names)), self._keys)

        if not self.transfers:
            if self.options.targets and not self._validating:
                raise UsageError(f"task.protocol={self.kind} tests on this data alone, so task.targets cannot be set.")
            if self.kind == "few-shot":
                return {"test": tested(self.source)}
            novel = tested(self.source, range(trained.stop, len(self.source.names)))
            return {"base": tested(self.source, trained), "novel": replace(novel, trained=None)}
        if not (targets := self.options.targets or self.default_targets(self.kind)):
            raise UsageError(f"{self.spec.name} has no other domains. Name them with --set task.targets=NAME=FOLDER.")
        sets = {SOURCE: tested(self.source)} if "test" in self.source.splits else {}
        for target in sorted(targets):
            name, _, place = (part.strip() for part in target.partition("="))
            if name in (*sets, SOURCE, "all", ""):
                raise UsageError(
                    f"Each of task.targets needs a name of its own, other than {SOURCE} and all: {target}."
                )
            if place and not Path(place).expanduser().is_dir():
                raise UsageError(f"The folder of the target {name}, {place}, does not exist.")
            collection = self._checked(self.read_target(name, Path(place).expanduser().resolve() if place else None))
            sets[name] = tested(collection)
            self._deviations += collection.deviations
        return sets

    def _check_training(self) -> None:
        if not self.train.pictures:
            self.note("Running zero-shot: this data has no training images.")
            return
        sizes = Counter(picture.label for picture in self.train.pictures)
        if lacking := [name for label, name in enumerate(self.train.names) if not sizes[label]]:
            raise UsageError(f"These classes have no training image: {some_of(lacking, 5)}.")
        if few := [f"{self.train.names[label]} ({size})" for label, size in sizes.items() if size < self.options.shots]:
            self.note(
                f"Classes with fewer than {self.options.shots} training images use all: {some_of(sorted(few), 5)}."
            )

    def _check_overlap(self, own: Contents | None, tests: dict[str, Contents]) -> None:
        """One file on both sides is a leak. Equal copies are only reported: published splits have some."""
        if own is None or self._validating:
            return
        learned, files = {content for _, content in own}, {path for path, _ in own}
        for name, contents in tests.items():
            if leaked := sorted(path.name for path, _ in contents if path in files):
                raise UsageError(f"These {name} images are also trained on: {some_of(leaked, 5)}.")
            if copies := sorted(path.name for path, content in contents if content in learned):
                self.note(
                    f"{len(copies):,} {name} images are byte for byte equal to training ones: {some_of(copies, 5)}."
                )
