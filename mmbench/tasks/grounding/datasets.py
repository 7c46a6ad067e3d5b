"""The published datasets, and a user's own files."""

from pathlib import Path

from mmbench.errors import UsageError, unknown
from mmbench.storage.locations import data_path
from mmbench.tasks.grounding.catalogue import DATASETS
from mmbench.tasks.grounding.layouts import has_dataset, read_dataset, read_own
from mmbench.tasks.grounding.scenes import Annotated
from mmbench.tasks.grounding.task import GroundingTask


class OwnTask(GroundingTask):
    def read(self, data: Path | None) -> Annotated:
        if data is None:
            raise UsageError("The grounding task reads your own COCO-style file or folder. Give it with --data.")
        return read_own(data, "test", self.options.box_format == "xyxy", self.options.images)


class DatasetTask(GroundingTask):
    def read(self, data: Path | None) -> Annotated:
        own, options = self.spec.name, self.options
        if data is not None and options.hub:
            raise UsageError(
                f"task.hub and a local dataset ({data}) are both given. For its pictures, use task.images."
            )
        targets = [name.casefold() for name in options.targets or ()]
        names = list(dict.fromkeys([own, *(DATASETS if "all" in targets else targets)]))
        joined = Annotated({})
        for name in names:
            if name not in DATASETS:
                raise unknown("target", name, [*DATASETS, "all"])
            root = None if name == own and options.hub else self.folder_of(name)
            found = read_dataset(
                name, root, options.labels == "cleaned", options.images, options.hub if name == own else None
            )
            self._compare_with_standard(name, found)
            prefix = "" if name == own else f"{name}_"
            joined.splits |= {prefix + s: scenes for s, scenes in found.splits.items() if name == own or s != "train"}
            joined.all_objects &= found.all_objects
            if dropped := sum(found.dropped.values()):
                self.note(f"The cleaned labels of {name} leave out {dropped:,} faulty expressions.")
        self.setting["labels"] = options.labels
        return joined

    def supervision(self) -> str:
        """Training on COCO's pictures with expressions counts as RefCOCO data, unless the user knows better."""
        if self.options.supervision != "auto":
            return str(self.options.supervision)
        if not (train := self.scenes.get("train")):
            return "none"
        if all(name.casefold() in DATASETS for name in self.options.train or ()):
            return "fine-tuned"
        if any(name.casefold() in DATASETS for name in self.options.train):
            return "mixed"
        return "unknown" if any(scene.id.startswith("coco-") for scene in train) else "none"

    def folder_of(self, name: str) -> Path | None:
        """The three datasets often share a folder, or lie side by side."""
        if name == self.spec.name and self.data:
            return self.data
        near = [self.data, self.data.parent / name] if self.data else []
        places = [*near, *(data_path(None, each) for each in (name, *DATASETS))]
        found = (place for place in places if place and place.is_dir() and has_dataset(name, place))
        if (folder := next(found, None) or data_path(None, name)) is None and self.data:
            raise UsageError(f"Found no {name} in or beside {self.data}.")
        return folder

    def _compare_with_standard(self, name: str, found: Annotated) -> None:
        standard = DATASETS[name].sentences
        counts = {
            s: sum(len(each.expressions) for each in own) + found.dropped.get(s, 0) for s, own in found.splits.items()
        }
        trained_on = name == self.spec.name and not self.options.train and "train" in counts
        odd = [s for s in {**standard, **counts} if counts.get(s) != standard.get(s) and (s != "train" or trained_on)]
        if odd:
            listing = ", ".join(f"{split} {counts.get(split, 0):,} (not {standard.get(split, 0):,})" for split in odd)
            self.deviations.append(f"{name} has other numbers of sentences: {listing}")
