"""The fusion family's planning: splits, modalities, the text encoder's use and the protocol. It imports no torch."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mmbench.backbones.resolve import Backbone
from mmbench.engine.interfaces import Answers, Budget, Conditions, Session, Task
from mmbench.engine.origin import Origin
from mmbench.errors import UsageError, some_of, unknown
from mmbench.leaderboard.records import Examples, Protocol
from mmbench.options import TRAINABLE, Needs, Tuning
from mmbench.specs import TaskSpec
from mmbench.storage.hashing import digest
from mmbench.tasks.audit import Inventory, Specimen
from mmbench.tasks.fusion.answers import FusionAnswers
from mmbench.tasks.fusion.metrics import MAIN_METRIC, example_sets
from mmbench.tasks.fusion.options import FusionTaskOptions
from mmbench.tasks.fusion.samples import Samples, read_samples
from mmbench.tasks.fusion.splits import divide
from mmbench.tasks.splits import SPLITS

MOST_CLASSES = 10_000


class FusionTask(Task):
    def __init__(self, spec: TaskSpec, options: FusionTaskOptions, data: Path | None, limit: int | None) -> None:
        super().__init__(spec, options, data, limit)
        self.samples = self.read(data)
        self.about = self.samples.about
        self.max_steps: int | None = getattr(options, "max_steps", None)

    def inventory(self) -> Inventory:
        samples, splits = self.samples, defaultdict(list)
        absent = {f"without {name}": samples.lengths(name) == 0 for name in samples.modalities}
        for row, (name, content) in enumerate(self.hashes(np.arange(len(samples.ids)))):
            remarks = [remark for remark, flags in absent.items() if flags[row]]
            splits[str(samples.splits[row])].append(Specimen(name, content, remarks=remarks))
        return Inventory(splits, self.about.deviations)

    def arrange(self) -> None:
        division, options, limit = divide(self.samples), self.options, self.limit
        self._made, self._counts = division.made, [len(division.rows[split]) for split in SPLITS]
        self.rows = division.rows | {"test": division.rows["test"][:limit]}
        for name in options.modalities or ():
            if name not in self.samples.modalities:
                raise unknown("modality", name, self.samples.modalities)
        for message in (*self.samples.notes, *(f"Splits: {made}." for made in self._made), *division.warnings):
            self.note(message)
        self.classes = self._classes()
        self._check_modalities()

    def read(self, data: Path | None) -> Samples:
        return read_samples(self.spec, data, self.options.for_reader())

    @property
    def budget(self) -> Budget:
        return Budget.of(self.options)

    @property
    def modalities(self) -> list[str]:
        return [name for name in self.samples.modalities if name in (self.options.modalities or [name])]

    def longest(self, name: str) -> int:
        """The steps of this modality's longest training sample."""
        steps = int(self.samples.lengths(name)[self.rows["train"]].max())
        return min(steps, self.max_steps or steps)

    def uses_backbone(self, backbone: Backbone, tuning: Tuning) -> bool:
        """Raw text is encoded if the data has no features for it, a backbone is named, or the encoder is to train."""
        raw = self.about.texts.keys() & set(self.modalities)
        return bool(raw - self.samples.shapes.keys() or (raw and (backbone.named or tuning in TRAINABLE)))

    def runs_large_model(self, backbone: Backbone, conditions: Sequence[Conditions]) -> bool:
        return backbone.main.pretrained and any(each.weights_tuning in TRAINABLE for each in conditions)

    def inputs(
        self, backbone: Backbone, tuning: Tuning, only: Sequence[str] | None
    ) -> tuple[dict[str, str], dict[str, Any]]:
        encodes = self.uses_backbone(backbone, tuning)
        if backbone.named and not encodes:
            self.note(f"There is no raw text here, so {backbone.main.name} is not used.")
        if encodes and not backbone.main.spec.encodes_words:
            raise UsageError(f"{backbone.main.name} cannot give a vector for each word. Use --backbone bert.")
        names = self.modalities if only is None else only
        towers = {name: "text" if encodes and name in self.about.texts else "" for name in names}
        preprocessing = {"layout": self.about.layout, "aligned": self.about.aligned}
        preprocessing |= self.options.model_dump(include={"standardise", "noise", "max_steps"}, exclude_none=True)
        # It decides which curves a run has, even for a method that reads fewer modalities.
        if self.modalities != self.samples.modalities:
            preprocessing["among"] = "+".join(self.modalities)
        return towers, preprocessing

    def form(self, stored: Sequence[str]) -> dict[str, Any]:
        """What other data must share with this for one model to read and predict both."""
        return {
            "widths": {name: list(self.samples.shapes.get(name, ())) for name in stored},
            "aligned": self.about.aligned,
            "target": self.about.target,
            "outputs": list(self.samples.labels.shape[1:]),
            "classes": None if self.classes is None else self.classes.tolist(),
        }

    def modalities_of(self, origin: Origin) -> list[str]:
        theirs = origin.shape["modalities"]
        if not set(theirs) <= set(self.modalities):
            raise UsageError(
                f"{origin.method} was trained on {', '.join(theirs)}, but this has {', '.join(self.modalities)}."
            )
        return theirs

    def inputs_of(self, origin: Origin, backbone: Backbone) -> tuple[dict[str, str], dict[str, Any]]:
        if origin.family != self.spec.family:
            return super().inputs_of(origin, backbone)
        towers, preprocessing = self.inputs(backbone, origin.tuning, self.modalities_of(origin))
        for what, ours in self.form([name for name, tower in towers.items() if not tower]).items():
            if ours != origin.shape[what]:
                raise UsageError(
                    f"{origin.method} was trained with {what}={str(origin.shape[what])[:200]}, but this data has "
                    f"{str(ours)[:200]}. --init-from fine-tunes the weights that fit."
                )
        return towers, preprocessing | {"standardise": origin.inputs["standardise"]}

    def hashes(self, rows: np.ndarray) -> list[tuple[str, str]]:
        pairs = zip(self.samples.ids[rows].tolist(), self.samples.contents[rows].tolist(), strict=True)
        return [(name, f"{content:016x}") for name, content in pairs]

    def test_hashes(self) -> list[tuple[str, str]]:
        return self.hashes(self.rows["test"])

    def test_on_validation(self) -> None:
        self.rows["test"] = self.rows["val"][: self.limit]

    def answers(self) -> Answers:
        return FusionAnswers(self)

    def protocol(self, conditions: Sequence[Conditions]) -> Protocol:
        samples, test = self.samples, self.rows["test"]
        counts = {
            f"{name} samples": len(self.rows[split])
            for split, name in (("test", "test"), ("train", "training"), ("val", "validation"))
        }
        if (groups := len(np.unique(samples.groups[test]))) < len(test):
            counts[f"test {self.about.group_name}"] = groups
        examples = {}
        for name, chosen in example_sets(self.about.target, samples.labels[test]).items():
            if not chosen.any():
                raise UsageError("Every test label is 0, which leaves nothing for acc2_non0 to score.")
            clusters = np.unique(samples.groups[test[chosen]], return_inverse=True)[1]
            examples[name] = Examples(samples.ids[test[chosen]].tolist(), clusters.tolist())
        identity: dict[str, Any] = {split: self._fingerprint(rows) for split, rows in self.rows.items()}
        identity |= {"target": self.about.target, "aligned": self.about.aligned, "budget": self.budget.as_dict()}
        return Protocol(
            task=self.spec.name,
            family=self.spec.family,
            version=self.spec.version,
            identity=identity,
            main_metric=MAIN_METRIC[self.about.target],
            n=len(test),
            counts=counts,
            synthetic=self.spec.synthetic,
            partial=len(test) < self._counts[2],
            deviations=[*self._departures(), *self._made, *self.about.deviations],
            examples=examples,
            held_out=samples.ids[self.rows["val"]].tolist() if self._made else [],
        )

    def session(self, runtime: Any, backbone: Backbone, wanted: Sequence[tuple[Conditions, Needs]]) -> Session:
        from mmbench.tasks.fusion.session import FusionSession

        return FusionSession(self, runtime, backbone, [conditions for conditions, _ in wanted])

    def _classes(self) -> np.ndarray | None:
        if self.about.target != "classification":
            return None
        labels = self.samples.labels
        classes, trained = np.unique(labels), np.unique(labels[self.rows["train"]])
        if len(trained) < 2 or len(classes) > MOST_CLASSES:
            raise UsageError(
                f"Classification takes 2 to {MOST_CLASSES:,} classes, but the data has {len(classes):,}, and its "
                f"training split {len(trained):,}. If the labels are values, use --set task.target=regression."
            )
        if len(unseen := np.setdiff1d(classes, trained)):
            self.note(f"These classes have no training sample: {some_of(map(str, unseen), 5)}.")
        spellings = Counter(str(name).casefold() for name in classes)
        if alike := [str(name) for name in classes if spellings[str(name).casefold()] > 1]:
            self.note(f"These labels differ only in letter case, and are different classes: {some_of(alike, 6)}.")
        return classes

    def _check_modalities(self) -> None:
        described = []
        for name in self.modalities:
            lengths = {split: self.samples.lengths(name)[rows] for split, rows in self.rows.items()}
            if not lengths["train"].any():
                raise UsageError(f"No training sample has any {name}. Leave it out with --set task.modalities.")
            if lacking := _per_split({split: each == 0 for split, each in lengths.items()}):
                self.note(f"Some samples have no {name}; they stay, with it masked: {lacking}.")
            if self.max_steps and (cut := _per_split({s: each > self.max_steps for s, each in lengths.items()})):
                self.note(f"task.max_steps cuts the {name} of some samples short: {cut}.")
            shape = " x ".join(map(str, self.samples.shapes.get(name, ["words"])))
            described.append(f"{name} ({self.longest(name):,} x {shape})")
        task = self.about.target if self.classes is None else f"{len(self.classes):,} classes"
        self.note(f"{'Aligned' if self.about.aligned else 'Unaligned'} {', '.join(described)}; {task}.")

    def _fingerprint(self, rows: np.ndarray) -> str:
        samples = self.samples
        inputs = xxhash.xxh3_128_hexdigest(samples.contents[rows].astype("<u8").tobytes())
        return digest(inputs, *(column[rows].tolist() for column in (samples.ids, samples.groups, samples.labels)))

    def _departures(self) -> list[str]:
        """How the data differs from the published file that it is most like."""
        standards = self.spec.record.standards
        if not standards:
            return [] if standards is None else ["own data, with no published benchmark"]
        counts = tuple(count + self.about.dropped.get(s, 0) for s, count in zip(SPLITS, self._counts, strict=True))
        candidates = []
        for standard in standards:
            found = []
            if counts != standard.counts:
                ours, theirs = (" / ".join(f"{count:,}" for count in each) for each in (counts, standard.counts))
                found.append(f"{ours} train, valid and test samples, not {theirs}")
            widths = {name: self.samples.shapes.get(name, ["raw"])[0] for name in standard.widths}
            if other := [f"{name} {width}" for name, width in widths.items() if width != standard.widths[name]]:
                found.append(f"other features ({', '.join(other)})")
            candidates.append(found)
        nearest = min(candidates, key=len)
        if nearest and all(self.longest(name) == 1 for name in self.samples.modalities):
            nearest.append("one step a sample, so attention has nothing to choose")
        return nearest


def _per_split(flags: dict[str, np.ndarray]) -> str:
    return ", ".join(f"{flags[split].sum():,} in {split}" for split in SPLITS if flags[split].any())
