"""The grounding family's planning: splits, overlap, and the protocol. It imports no torch."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmbench.backbones.resolve import Backbone, Checkpoint
from mmbench.engine.interfaces import Answers, Budget, Conditions, Session, Task
from mmbench.engine.origin import Origin
from mmbench.errors import NotApplicable, UsageError, some_of
from mmbench.leaderboard.records import Protocol
from mmbench.options import Needs, Tuning
from mmbench.specs import TaskSpec
from mmbench.storage.hashing import among, digest, marks_of
from mmbench.storage.locations import data_path
from mmbench.tasks.audit import Inventory, Specimen
from mmbench.tasks.grounding.answers import GroundingAnswers
from mmbench.tasks.grounding.catalogue import DATASETS
from mmbench.tasks.grounding.checks import checked, faults_of, with_digests
from mmbench.tasks.grounding.layouts import read_dataset, read_own
from mmbench.tasks.grounding.options import GroundingOptions
from mmbench.tasks.grounding.scenes import Annotated, Scene, examples, fingerprint, merged
from mmbench.tasks.splits import held_out_count, shares_of_limit

HELD_OUT = "held-out"  # `val` is reported, so it must not choose the epoch
_ORDER = ("val", "testA", "testB", "test")


class GroundingTask(Task):
    def __init__(self, spec: TaskSpec, options: GroundingOptions, data: Path | None, limit: int | None) -> None:
        super().__init__(spec, options, data, limit)
        self.data, self.deviations, self.setting = data, list[str](), {"candidates": options.candidates}
        self._annotated = self.read(data)

    def inventory(self) -> Inventory:
        splits = {}
        for split, scenes in self._annotated.splits.items():
            scenes = with_digests(_with_content(scenes))
            faults = faults_of(scenes)
            splits[split] = [Specimen(each.id, each.digest, own) for each, own in zip(scenes, faults, strict=True)]
        # Published test splits share pictures, with other objects in them. Only training must keep apart.
        tested = {each.id: each for split, own in splits.items() if split != "train" for each in own}
        counts = {split: len(own) for split, own in splits.items()}
        return Inventory({"train": splits.get("train", []), "test": [*tested.values()]}, self.deviations, counts)

    def arrange(self) -> None:
        found, options = self._annotated, self.options
        self._all_objects = found.all_objects
        self.scenes = {split: _with_content(own) for split, own in found.splits.items()}
        self.tests = sorted((s for s in self.scenes if s != "train" and self.scenes[s]), key=_reporting_order)
        if not self.tests:
            raise UsageError("There is nothing to test on. To train on this data for another task, see task.train.")
        self.deviations += [f"expressions are model-generated, by {', '.join(found.models)}"] * bool(found.models)
        if options.train:
            self.scenes["train"] = self._other_training(options.train)
        elif self.scenes.get("train") and not any(scene.path for scene in self.scenes["train"]):
            self.note(f"None of the {len(self.scenes.pop('train')):,} training pictures is here.")
        self.scenes = {split: with_digests(own) for split, own in self.scenes.items() if own}
        self._choose_training()
        self._partial = self._limit_tests()

    @abstractmethod
    def read(self, data: Path | None) -> Annotated: ...

    def supervision(self) -> str | None:
        """How much of the benchmark's kind of data is trained on, where that has a meaning."""
        return None

    def folder_of(self, name: str) -> Path | None:
        """Where a published dataset lies, or None for the hub."""
        return data_path(None, name)

    @property
    def budget(self) -> Budget | None:
        return Budget.of(self.options) if "train" in self.scenes else None

    @property
    def modalities(self) -> list[str]:
        return ["image"]

    def inputs(
        self, backbone: Backbone, tuning: Tuning, only: Sequence[str] | None
    ) -> tuple[dict[str, str], dict[str, Any]]:
        return {"image": "image"}, {}

    def inputs_of(self, origin: Origin, backbone: Backbone) -> tuple[dict[str, str], dict[str, Any]]:
        if origin.family != self.spec.family:
            return super().inputs_of(origin, backbone)
        return {"image": "image"}, {
            "size": origin.inputs["size"]
        } if "size" in origin.inputs and not self.options.size else {}

    def meet(self, method: str, needs: Needs, backbone: Backbone, modalities: Sequence[str], tuning: Tuning) -> dict:
        pictures = backbone.provider("image")
        if needs.crops and not backbone.aligned("image"):
            raise NotApplicable(
                f"{method} compares crops with texts, so it needs one model for both, unlike {pictures.name}."
            )
        if not needs.maps:
            return {}
        if self.options.size and not pictures.spec.map_size:
            raise UsageError(f"{pictures.name} takes pictures of one size only. Leave out task.size.")
        return {"size": self.options.size or pictures.spec.map_size} if pictures.spec.map_size else {}

    def other_models(self, needs: Needs, backbone: Backbone) -> dict[str, Checkpoint]:
        wanted = needs.detector == "always" or (needs.detector == "candidates" and self.options.candidates == "free")
        return {"detector": backbone.detector().main} if wanted else {}

    def runs_large_model(self, backbone: Backbone, conditions: Sequence[Conditions]) -> bool:
        models = (backbone.main, backbone.provider("image"))
        return any(c.encoders or (c.backbone and any(m.spec.model_type for m in models)) for c in conditions)

    def protocol(self, conditions: Sequence[Conditions]) -> Protocol:
        options, skip = self.options, self.options.missing == "skip"
        trains = any(each.tuning != "zero-shot" for each in conditions)
        for split, own in self.scenes.items():
            if split in self.tests or trains or skip:
                self.scenes[split] = checked(split, own, skip, self.note)
        true_boxes = options.candidates == "true"
        identity: dict[str, Any] = {split: fingerprint(own, true_boxes) for split, own in self.scenes.items()}
        identity["setting"] = self.setting | ({"supervision": kind} if (kind := self.supervision()) else {})
        counts = {f"{split} sentences": sum(len(s.expressions) for s in self.scenes[split]) for split in self.tests}
        sentences, pictures = sum(counts.values()), {scene.id for split in self.tests for scene in self.scenes[split]}
        counts["test pictures"] = len(pictures)
        if self.budget:
            identity["budget"] = self.budget.as_dict() | {"expressions": options.expressions}
            counts["training sentences"] = sum(len(scene.expressions) for scene in self.scenes["train"])
            counts |= {"training pictures": len(self.scenes["train"]), "held-out pictures": len(self.scenes[HELD_OUT])}
        if several := sum(len(e.boxes) > 1 for split in self.tests for s in self.scenes[split] for e in s.expressions):
            self.note(f"{several:,} test expressions have several boxes. Any of them counts as right.")
        limited = ["the candidates are only the objects that expressions mean"] * (true_boxes and not self._all_objects)
        return Protocol(
            task=self.spec.name,
            family=self.spec.family,
            version=self.spec.version,
            identity=identity,
            main_metric=f"{self.tests[0]}_acc50",
            n=sentences,
            counts=counts,
            synthetic=self.spec.synthetic,
            partial=self._partial,
            deviations=self.deviations + limited,
            examples={split: examples(self.scenes[split]) for split in self.tests},
            held_out=[scene.id for scene in self.scenes.get(HELD_OUT, ())],
        )

    def session(self, runtime: Any, backbone: Backbone, wanted: Sequence[tuple[Conditions, Needs]]) -> Session:
        from mmbench.tasks.grounding.session import GroundingSession

        return GroundingSession(self, runtime, backbone)

    def test_hashes(self) -> list[tuple[str, str]]:
        return scene_hashes([scene for split in self.tests for scene in self.scenes[split]])

    def test_on_validation(self) -> None:
        """RefCOCO's `val` is a reported split, so the held-out training pictures are scored."""
        if HELD_OUT not in self.scenes:
            super().test_on_validation()
        self.tests = ["heldout"]
        self.scenes = {split: self.scenes[split] for split in ("train", HELD_OUT)}
        self.scenes["heldout"] = self.scenes[HELD_OUT][: self.limit]

    def answers(self) -> Answers:
        return GroundingAnswers(self)

    def _other_training(self, names: Sequence[str]) -> list[Scene]:
        scenes: list[Scene] = []
        images, corners = getattr(self.options, "images", None), getattr(self.options, "box_format", "") == "xyxy"
        for name in names:
            if name.casefold() in DATASETS:
                found = read_dataset(name.casefold(), self.folder_of(name.casefold()), False, images, None)
            elif (path := Path(name).expanduser()).exists():
                found = read_own(path.resolve(), "train", corners, None, [*filter(None, [images, self.data])])
            else:
                raise UsageError(f"task.train={name} is no file, and none of {', '.join(DATASETS)}.")
            if not _with_content(found.splits.get("train", ())):
                raise UsageError(f"task.train={name} has no training pictures with boxes.")
            scenes += _with_content(found.splits["train"])
            credit = f", whose expressions are model-generated, by {', '.join(found.models)}" * bool(found.models)
            self.deviations.append(f"trained on {Path(name).name}{credit}")
        return merged(scenes)

    def _choose_training(self) -> None:
        if "train" not in self.scenes:
            self.note("Running zero-shot: this data has no training split. See task.train.")
            return
        train = self.scenes["train"]
        if shared := among(scene_hashes(train), marks_of(each for _, each in self.test_hashes())):
            if self.options.overlap == "error":
                raise UsageError(
                    f"{len(shared):,} training pictures are also in a test split: {some_of(shared, 5)}. Take them out "
                    "of training with --set task.overlap=drop, which makes another protocol."
                )
            self.note(f"Dropping {len(shared):,} of {len(train):,} training pictures, which are also tested on.")
            dropped = set(shared)
            train = [scene for scene in train if scene.id not in dropped]
        count = held_out_count(len(train))
        self.scenes |= {HELD_OUT: train[:count], "train": train[count:]}

    def _limit_tests(self) -> bool:
        """Keep `limit` pictures in all, taken from the splits in turn. Return whether any was left out."""
        sizes = {split: len(self.scenes[split]) for split in self.tests}
        kept = shares_of_limit(sizes, self.limit)
        self.scenes |= {split: self.scenes[split][:count] for split, count in kept.items()}
        return kept != sizes


def _with_content(scenes: Sequence[Scene]) -> list[Scene]:
    """A picture with no annotation asks nothing."""
    return [scene for scene in scenes if scene.expressions or scene.faults]


def _reporting_order(split: str) -> tuple[str, int]:
    dataset, _, name = split.rpartition("_")
    return dataset, _ORDER.index(name)


def scene_hashes(scenes: Sequence[Scene]) -> list[tuple[str, str]]:
    """A picture is known by its content, and one of COCO's also by its id, however it was encoded."""
    by_id = [(scene.id, digest("coco", scene.id[5:].zfill(12))) for scene in scenes if scene.id.startswith("coco-")]
    return by_id + [(scene.id, scene.digest) for scene in scenes if scene.digest]
