"""Finds a dataset's annotation files in a folder, reads them, and finds their pictures."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from mmbench.errors import UsageError, some_of
from mmbench.media.sources import media_stem
from mmbench.tasks.discovery import MediaIndex
from mmbench.tasks.grounding import hub
from mmbench.tasks.grounding.catalogue import CLEANED_COPY, DATASETS
from mmbench.tasks.grounding.coco import CocoFile, coco_scenes, read_coco
from mmbench.tasks.grounding.refer import refer_scenes
from mmbench.tasks.grounding.scenes import Annotated, Scene, merged
from mmbench.tasks.splits import SPLIT_OF

_SPLIT_OF = SPLIT_OF | {"testa": "testA", "testb": "testB"}
_IMAGE_FOLDERS = ("images", "train2014", "train2017", "coco")


def split_name(word: str, place: object) -> str:
    if word.casefold() not in _SPLIT_OF:
        raise UsageError(f"{place}: the split should be train, val, test, testA or testB, but is {word!r}.")
    return _SPLIT_OF[word.casefold()]


def picture_finder(folders: Sequence[Path], given: str | None) -> Callable[[str], Path | None]:
    """A file name is tried as a path below each folder, and then by its stem anywhere below them."""
    if given is not None:
        if not (folder := Path(given).expanduser()).is_dir():
            raise UsageError(f"The folder of pictures {given} does not exist.")
        folders = [folder.resolve()]
    index = cache(lambda folder: MediaIndex([folder], ["image"]))

    def find(name: str) -> Path | None:
        path = PurePosixPath(name.replace("\\", "/"))
        direct = (folder / below / path for folder in folders for below in ("", *_IMAGE_FOLDERS))
        stem = media_stem(path.name)
        stems = [stem, stem.rpartition("_")[2]] if stem.startswith("COCO_") else [stem]
        # Unlike Path.is_file, this never raises, whatever the name holds.
        found = next(filter(os.path.isfile, direct), None)
        return found or next(filter(None, (index(folder).find(stems) for folder in folders)), None)

    return find


def picture_folders(file: CocoFile, path: Path) -> list[Path]:
    """Where the pictures of one annotation file may lie. `describe-boxes` records their folder."""
    recorded = [path.parent / folder] if isinstance(folder := file.info.get("images"), str) else []
    return [*filter(os.path.isdir, recorded), *_around(path.parent)]


def has_dataset(name: str, root: Path) -> bool:
    return bool(_refs(name, root) or _split_files(root, rf"finetune_{re.escape(name)}_(\w+)\.json"))


def read_dataset(name: str, root: Path | None, cleaned: bool, images: str | None, copy: str | None) -> Annotated:
    """From the refer pickle, MDETR's files or parquet in `root`, or else from the hub."""
    if root is not None and root.is_file():
        raise UsageError(f"--data should be the dataset's folder. For one file, use --task grounding --data {root}.")
    place = root or hub.fetched(copy or DATASETS[name].hub)
    folders, pattern = _around(place), re.escape(name)
    reviewed = _split_files(place, rf"{pattern}_([a-z]+)_reviewed\.json")
    if not has_dataset(name, place) and hub.parquet_files(place):
        folders.insert(0, place := hub.converted(name, place))
    if refs := _refs(name, place):
        found = Annotated({split_name(split, refs): own for split, own in refer_scenes(refs).items()})
    else:
        found = _read_files(_split_files(place, rf"finetune_{pattern}_([a-z]+)\.json"), corners=False)
        found.all_objects = False
    if cleaned:
        files = reviewed or _split_files(hub.fetched(*CLEANED_COPY), rf"{pattern}_([a-z]+)_reviewed\.json")
        tests = _read_files({split: path for split, path in files.items() if split != "train"}, corners=False)
        training = {split: own for split, own in found.splits.items() if split == "train"}
        found = Annotated(training | tests.splits, tests.dropped, all_objects=False)
    if not found.splits:
        hint = " Its cleaned labels are there: add --set task.labels=cleaned." * bool(reviewed)
        wanted = f"{name}/refs({DATASETS[name].partition}).p, finetune_{name}_val.json or parquet files"
        raise UsageError(f"Found no {name} in {place}: expected {wanted}.{hint}")
    return _located(found, picture_finder(folders, images))


def read_own(
    place: Path, unsplit: str, corners: bool, images: str | None, also: Sequence[str | Path] = ()
) -> Annotated:
    """One COCO-style file, or a folder with one for each split. Pictures not found near it may lie below `also`."""
    files = (
        {unsplit: place}
        if place.is_file()
        else _split_files(place, r"(?:.*[-_.])?(train|val|test[ab]?)(?:\d{4})?\.json")
    )
    if not files and len(lone := list(place.glob("*.json"))) == 1:
        files = {unsplit: lone[0]}
    if not files:
        raise UsageError(f"{place} should hold train.json, val.json or test.json, or one COCO-style file.")
    folders: list[Path] = [] if place.is_file() else [place]
    found = _read_files(files, corners, folders)
    folders += filter(Path.is_dir, (Path(each).expanduser() for each in also))
    return _located(found, picture_finder(list(dict.fromkeys(folders)), images))


def _read_files(files: Mapping[str, Path], corners: bool, folders: list[Path] | None = None) -> Annotated:
    splits: dict[str, list[Scene]] = defaultdict(list)
    dropped: dict[str, int] = defaultdict(int)
    models: set[str] = set()
    for split, path in files.items():
        file = read_coco(path)
        models.update(file.models)
        if folders is not None:
            folders += picture_folders(file, path)
        for own, scene, count in coco_scenes(file, corners):
            splits[name := split_name(own, path) if own else split].append(scene)
            dropped[name] += count
    return Annotated(dict(splits), dict(dropped), models=sorted(models))


def _located(found: Annotated, find: Callable[[str], Path | None]) -> Annotated:
    find = cache(find)
    splits = {split: merged(replace(s, path=find(s.file)) for s in own) for split, own in found.splits.items()}
    return replace(found, splits=splits)


def _around(folder: Path) -> list[Path]:
    """A folder of annotations may lie beside its pictures."""
    return [folder, *filter(Path.is_dir, (folder.parent / name for name in _IMAGE_FOLDERS))]


def _near(root: Path) -> Iterable[Path]:
    """The entries of a folder and of the folders in it, but not the many pictures."""
    for path in sorted(root.iterdir()):
        below = path.is_dir() and path.name.casefold() not in _IMAGE_FOLDERS and not path.name.startswith(".")
        yield from sorted(path.iterdir()) if below else [path]


def _refs(name: str, root: Path) -> Path | None:
    file = f"refs({DATASETS[name].partition}).p"
    # RefCOCO's and RefCOCO+'s files have the same name, so only the folder tells them apart.
    places = [root / name] + [root] * (root.name.casefold() not in DATASETS.keys() - {name})
    return next((place / file for place in places if (place / file).is_file()), None)


def _split_files(root: Path, pattern: str) -> dict[str, Path]:
    files: dict[str, list[Path]] = defaultdict(list)
    for path in _near(root):
        match = re.fullmatch(pattern, path.name, re.IGNORECASE)
        if match and match[1].casefold() in _SPLIT_OF and not path.name.startswith("."):
            files[_SPLIT_OF[match[1].casefold()]].append(path)
    for split, paths in files.items():
        if len(paths) > 1:
            raise UsageError(f"Several files could be the {split} split: {some_of(map(str, paths))}. Keep only one.")
    return {split: paths[0] for split, paths in files.items()}
