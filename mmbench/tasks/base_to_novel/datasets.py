"""Where each task's pictures come from, and which other data it can be tested on."""

from dataclasses import replace
from pathlib import Path

from mmbench.errors import UsageError, unknown
from mmbench.storage.locations import data_path
from mmbench.tasks.base_to_novel import layouts
from mmbench.tasks.base_to_novel.catalogue import IMAGENET_VARIANTS, STANDARD, Dataset
from mmbench.tasks.base_to_novel.collection import Collection
from mmbench.tasks.base_to_novel.hub import copy_files, read_copy
from mmbench.tasks.base_to_novel.task import FewShotTask

_KNOWN = STANDARD | IMAGENET_VARIANTS
_PACS = {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929}


def read_known(name: str, folder: Path | None, hub: str | None = None) -> Collection:
    """One of the published datasets, from its folder, from a folder of datasets, or else from the hub."""
    record = _KNOWN[name]
    if folder is not None and (folder / record.folder).is_dir() and record.folder != record.images:
        folder = folder / record.folder
    if folder is None or (copy_files(folder) and not (record.images and (folder / record.images).exists())):
        collection = read_copy(name, record, str(folder or hub or record.hub))
    else:
        collection = getattr(layouts, record.reader)(folder, record)
    found = len(collection.names), len(collection.splits.get("test", ()))
    if found != (record.classes, record.test):
        counts = "{:,} classes and {:,} test images, not {:,} and {:,}".format(*found, record.classes, record.test)
        collection.deviations.append(f"{name} has {counts}")
    return replace(collection, template=record.template)


def _locate(name: str, record: Dataset, near: Path | None) -> Path | None:
    """Beside or within the training data's folder, else under MMBENCH_DATA, by CoOp's name or by ours."""
    nearby = [root / each for root in ([near.parent, near] if near else []) for each in (record.folder, name)]
    return next(filter(Path.is_dir, nearby), None) or data_path(None, name) or data_path(None, record.folder)


class FolderTask(FewShotTask):
    def read(self, data: Path | None) -> Collection:
        collection = layouts.image_folder(self._folder(data), {"test": 0.3, "val": 0.2})
        collection.deviations.append("own data, with no published benchmark")
        return collection

    def read_target(self, name: str, place: Path | None) -> Collection:
        if name in _KNOWN:
            return read_known(name, place or _locate(name, _KNOWN[name], self.data))
        if place is None:
            raise UsageError(f"{unknown('target', name, _KNOWN)} For a folder of your own, write {name}=FOLDER.")
        return layouts.image_folder(place, None)

    def default_targets(self, protocol: str) -> list[str]:
        return [name for name in STANDARD if name != self.spec.name] if protocol == "cross-dataset" else []

    def _folder(self, data: Path | None) -> Path:
        if data is None or not data.is_dir():
            raise UsageError(f"{self.spec.name} needs --data with a folder. docs/base-to-novel.md shows its layout.")
        return data


class StandardTask(FolderTask):
    def read(self, data: Path | None) -> Collection:
        if data is not None and self.options.hub:
            raise UsageError(f"task.hub and a local dataset ({data}) are both given. Drop one.")
        folder = self._folder(data) if data else None if self.options.hub else data_path(None, self.spec.record.folder)
        return read_known(self.spec.name, folder, self.options.hub)

    def default_targets(self, protocol: str) -> list[str]:
        if protocol == "domains" and self.spec.name == "imagenet":
            return list(IMAGENET_VARIANTS)
        return super().default_targets(protocol)


class PacsTask(FolderTask):
    """A folder for each domain. The source domain only trains and validates, and the others are tested whole."""

    def read(self, data: Path | None) -> Collection:
        self._domains = {
            name.casefold().replace(" ", "_"): p for name, p in layouts.subfolders(self._folder(data)).items()
        }
        if self.options.source not in self._domains:
            raise unknown("domain", self.options.source, self._domains)
        tested_too = self.options.protocol in ("base-to-novel", "few-shot")
        return self._domain(self.options.source, ({"test": 0.3} if tested_too else {}) | {"val": 0.2})

    def read_target(self, name: str, place: Path | None) -> Collection:
        return self._domain(name, None) if name in self._domains and not place else super().read_target(name, place)

    def default_targets(self, protocol: str) -> list[str]:
        others = [name for name in self._domains if name != self.options.source]
        return others if protocol == "domains" else super().default_targets(protocol)

    def _domain(self, name: str, shares: dict[str, float] | None) -> Collection:
        collection = layouts.image_folder(self._domains[name], shares)
        if (count := sum(map(len, collection.splits.values()))) != _PACS.get(name):
            collection.deviations.append(f"{name} has {count:,} images, not {_PACS.get(name, 0):,}")
        return collection
