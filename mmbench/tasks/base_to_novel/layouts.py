"""Readers for CoOp's layouts, and for folders of classes."""

import os
from collections.abc import Mapping
from pathlib import Path

from mmbench.errors import UsageError, some_of
from mmbench.media.sources import kind_of
from mmbench.tasks.base_to_novel.catalogue import Dataset
from mmbench.tasks.base_to_novel.collection import Collection, Picture, divided
from mmbench.tasks.splits import SPLIT_OF, SPLITS
from mmbench.tasks.tabular import read_json, read_text, tidy

# Files that operating systems and archives leave among pictures.
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")


def split_file(root: Path, record: Dataset) -> Collection:
    """CoOp's JSON: train, val and test, each a list of [path, label, class name]."""
    path = _required(root, record.split_file, record)
    content, names = read_json(path), dict[int, str]()
    lists = {SPLIT_OF.get(key.casefold()): rows for key, rows in content.items()} if isinstance(content, dict) else {}
    if not all(isinstance(lists.get(split), list) for split in SPLITS):
        raise UsageError(f"{path} must have train, val and test, each a list of [path, label, class name].")
    entries: dict[str, list[tuple[str, int]]] = {split: [] for split in SPLITS}
    for split in SPLITS:
        for number, row in enumerate(lists[split], 1):
            if not (isinstance(row, list) and len(row) == 3 and str(row[1]).isdecimal() and str(row[2]).strip()):
                raise UsageError(f"{path}, {split} entry {number}: expected [path, label, class name], but got {row}.")
            label, name = int(row[1]), tidy(str(row[2]))
            if names.setdefault(label, name) != name:
                raise UsageError(f"{path} calls label {label} both {names[label]!r} and {name!r}.")
            entries[split].append((str(row[0]).replace("\\", "/"), label))
    order, images = {label: index for index, label in enumerate(sorted(names))}, root / record.images
    splits = {split: [Picture(file, order[label], images) for file, label in rows] for split, rows in entries.items()}
    return Collection([names[label] for label in order], splits)


def aircraft(root: Path, record: Dataset) -> Collection:
    labels = {name: index for index, name in enumerate(_lines(_required(root, "variants.txt", record)))}
    splits = {}
    for split in SPLITS:
        listed = _pairs(path := _required(root, f"images_variant_{split}.txt", record))
        if odd := sorted(set(listed.values()) - labels.keys()):
            raise UsageError(f"{path} has variants that variants.txt lacks: {some_of(odd, 5)}.")
        splits[split] = [Picture(f"{file}.jpg", labels[name], root / record.images) for file, name in listed.items()]
    return Collection(list(labels), splits)


def imagenet(root: Path, record: Dataset) -> Collection:
    """Labels follow the sorted WordNet ids, and `val` is the test set."""
    names, images = _pairs(_required(root, "classnames.txt", record)), root / record.images
    found = {split: class_folders(images, _required(images, name, record)) for split, name in _IMAGENET_SPLITS.items()}
    keys = sorted({key for folders in found.values() for key in folders})
    return Collection(_named(keys, names, root), {s: _labelled(f, keys, images) for s, f in found.items()}, keys)


_IMAGENET_SPLITS = {"train": "train", "test": "val"}


def imagenet_variant(root: Path, record: Dataset) -> Collection:
    """A folder for each WordNet id, or in ImageNet-V2 for each label."""
    nearby = root.parent / "imagenet"
    listing = nearby if not (root / "classnames.txt").exists() and (nearby / "classnames.txt").exists() else root
    names, images = _pairs(_required(listing, "classnames.txt", record)), _required(root, record.images, record)
    wnids = {str(label): wnid for label, wnid in enumerate(sorted(names))}
    folders = {wnids.get(key, key): files for key, files in class_folders(images, images).items()}
    keys = sorted(folders)
    return Collection(_named(keys, names, listing), {"test": _labelled(folders, keys, images)}, keys)


def image_folder(root: Path, shares: dict[str, float] | None) -> Collection:
    """`train`, `val` and `test` with a folder for each class, or just class folders.

    Those are divided by `shares`, or without any are all test pictures.
    """
    places = subfolders(root)
    named = {SPLIT_OF[name.casefold()]: place for name, place in places.items() if name.casefold() in SPLIT_OF}
    if named and len(named) < len(places):
        raise UsageError(f"{root} must hold either train, val and test, or classes, but has {some_of(places, 8)}.")
    found = {split: class_folders(root, place) for split, place in (named or {"test": root}).items()}
    spellings = {_class_key(name): name for folders in found.values() for name in folders}
    keys, notes = sorted(spellings), []
    for split, folders in found.items():
        if len(merged := {_class_key(name): files for name, files in folders.items()}) < len(folders):
            raise UsageError(
                f"Some class folders of {root} differ only in letter case or spacing. Merge or rename them."
            )
        found[split] = merged
    splits = {split: _labelled(folders, keys, root) for split, folders in found.items()}
    if not named and shares:
        splits = divided(splits["test"], shares)
        taken = " and ".join(f"{share:.0%} for {split}" for split, share in shares.items())
        notes.append(f"{root.name} has no splits, so each class gives {taken}.")
    elif "test" not in splits and "val" in splits:
        splits["test"] = splits.pop("val")
        notes.append(f"{root.name} has no test folder, so its validation folder is the test set and selects nothing.")
    return Collection([spellings[key] for key in keys], splits, keys, notes=notes)


def subfolders(folder: Path) -> dict[str, Path]:
    with os.scandir(folder) as entries:
        return {entry.name: Path(entry) for entry in sorted(entries, key=str) if entry.is_dir() and _shown(entry.name)}


def class_folders(root: Path, parent: Path) -> dict[str, list[str]]:
    """The pictures under each folder of `parent`, as paths within `root`. Nothing else may lie among them."""
    classes = {}
    for name, place in subfolders(parent).items():
        files, others = list[str](), list[str]()
        for folder, inner, found in os.walk(place):
            inner[:] = filter(_shown, inner)
            prefix = Path(folder).relative_to(root).as_posix()
            for file in filter(_shown, found):
                is_picture = kind_of(file) == "image" or file.casefold().endswith(".gif")
                (files if is_picture else others).append(f"{prefix}/{file}")
        # A picture in a format that cannot be read, such as HEIC, must not vanish from the test set unnoticed.
        if unread := [
            file for file in others if not file.casefold().endswith((".txt", ".md", ".json", ".csv", ".xml"))
        ]:
            raise UsageError(f"{root} has files that are not pictures in a known format: {some_of(unread, 5)}.")
        classes[name] = sorted(files)
        if not files:
            raise UsageError(f"The class folder {place} has no pictures. Fill it or remove it.")
    if loose := sorted(path.name for path in parent.iterdir() if kind_of(path.name) == "image" and _shown(path.name)):
        raise UsageError(f"These pictures in {parent} are in no class folder: {some_of(loose, 5)}.")
    if not classes:
        raise UsageError(f"{parent} needs a folder of pictures for each class, and has none.")
    return classes


def _shown(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in _CLUTTER


def _class_key(name: str) -> str:
    return tidy(name.replace("_", " ")).casefold()


def _labelled(folders: Mapping[str, list[str]], keys: list[str], root: Path) -> list[Picture]:
    return [Picture(file, label, root) for label, key in enumerate(keys) for file in folders.get(key, ())]


def _named(keys: list[str], names: Mapping[str, str], root: Path) -> list[str]:
    if unnamed := [key for key in keys if key not in names]:
        raise UsageError(f"{root / 'classnames.txt'} has no line for these folders: {some_of(unnamed, 5)}.")
    return [names[key] for key in keys]


def _required(root: Path, name: str, record: Dataset) -> Path:
    if not (root / name).exists():
        raise UsageError(
            f"{root / name} is missing. {record.title} needs it, since another split would be another benchmark. "
            "DATASETS.md at github.com/KaiyangZhou/CoOp has the links. For your own folders, use --task image-folder."
        )
    return root / name


def _lines(path: Path) -> list[str]:
    return [tidy(line) for line in read_text(path).splitlines() if line.strip()]


def _pairs(path: Path) -> dict[str, str]:
    """Lines of `<id> <name>`."""
    lines = [line.partition(" ")[::2] for line in _lines(path)]
    if len(pairs := dict(lines)) < len(lines) or not all(pairs.values()):
        raise UsageError(f"Each line of {path} must be an id of its own, and then a name.")
    return pairs
