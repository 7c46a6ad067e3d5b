"""Finds a dataset's annotation files in a folder, reads them, and finds their pictures."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

from mmbench.errors import UsageError, some_of
from mmbench.media.sources import media_stem
from mmbench.tasks.discovery import MediaIndex
from mmbench.tasks.grounding import hub
from mmbench.tasks.grounding.catalogue import CLEANED_COPY, DATASETS
from mmbench.tasks.grounding.coco import coco_rows
from mmbench.tasks.grounding.refer import refer_rows
from mmbench.tasks.grounding.scenes import Annotated, Scene, from_rows, merged
from mmbench.tasks.splits import SPLIT_OF

_SPLIT_OF = SPLIT_OF | {"testa": "testA", "testb": "testB"}
_IMAGE_FOLDERS = ("images", "train2014", "train2017", "coco")


def split_name(word: str, place: object) -> str:
    if word.casefold() not in _SPLIT_OF:
        raise UsageError(f"{place}: the split should be train, val, test, testA or testB, but is {word!r}.")
    return _SPLIT_OF[word.casefold()]


class PictureFinder:
    """A file name is tried as a path below each folder, and then by its stem anywhere below them."""

    def __init__(self, given: str | None, also: Sequence[Path] = ()) -> None:
        """`given` is the only folder to look in. `also` has those to try after a file's own."""
        if given is not None and not Path(given).expanduser().is_dir():
            raise UsageError(f"The folder of pictures {given} does not exist.")
        self._given, self._also = [Path(given).expanduser().resolve()] if given else [], also
        self._index = cache(lambda folder: MediaIndex([folder], ["image"]))
        self._places = cache(_places)

    def find(self, name: str, folders: Sequence[Path] = (), split: str = "") -> Path | None:
        folders, name = (*(self._given or [*folders, *self._also]),), name.replace("\\", "/")
        # Unlike Path.is_file, this never raises, whatever the name holds.
        if found := next(filter(os.path.isfile, (place / name for place in self._places(folders, split))), None):
            return found
        stem = media_stem(PurePosixPath(name).name)
        stems = [stem, stem.rpartition("_")[2]] if stem.startswith("COCO_") else [stem]
        return next(filter(None, (self._index(folder).find(stems) for folder in folders)), None)


def _places(folders: Sequence[Path], split: str) -> list[Path]:
    # Each split may number its pictures from 1, so its own folder comes first.
    words = [split, *(word for word, own in _SPLIT_OF.items() if own == split)]
    inside = [*words, *(f"images/{word}" for word in words), "", *_IMAGE_FOLDERS]
    return [*filter(os.path.isdir, dict.fromkeys(folder / below for folder in folders for below in inside))]


def picture_folders(path: Path, recorded: str | None) -> list[Path]:
    """Where the pictures of one annotation file may lie."""
    return [*filter(os.path.isdir, [] if recorded is None else [path.parent / recorded]), *_around(path.parent)]


def has_dataset(name: str, root: Path) -> bool:
    """Whether the folder plainly holds this dataset, and not just a pickle that may be another's."""
    refs = _refs(name, root)
    return bool(refs and refs.parent.name.casefold() == name) or bool(_split_files(root, _mdetr_names(name)))


def read_dataset(name: str, root: Path | None, cleaned: bool, images: str | None, copy: str | None) -> Annotated:
    """From the refer pickle, MDETR's files or parquet in `root`, or else from the hub."""
    if root is not None and root.is_file():
        raise UsageError(f"--data should be the dataset's folder. For one file, use --task grounding --data {root}.")
    place, cleaned_names = (
        root or hub.fetched(copy or DATASETS[name].hub),
        rf"{re.escape(name)}_([a-z]+)_reviewed\.json",
    )
    folders, refs, reviewed = _around(place), _refs(name, place), _split_files(place, cleaned_names)
    if not (refs or has_dataset(name, place)) and hub.parquet_files(place):
        folders.insert(0, place := hub.converted(name, place))
    finder = PictureFinder(images, folders)
    if refs:
        splits = {split_name(split, refs): from_rows(rows, finder.find) for split, rows in refer_rows(refs).items()}
        found = Annotated({split: merged(own) for split, own in splits.items()})
    else:
        found = replace(_read_files(_split_files(place, _mdetr_names(name)), False, finder), all_objects=False)
    if cleaned:
        files = reviewed or _split_files(hub.fetched(*CLEANED_COPY), cleaned_names)
        tests = _read_files({split: path for split, path in files.items() if split != "train"}, False, finder)
        training = {split: own for split, own in found.splits.items() if split == "train"}
        found = Annotated(training | tests.splits, tests.dropped, all_objects=False)
    if not found.splits:
        hint = " Its cleaned labels are there: add --set task.labels=cleaned." * bool(reviewed)
        wanted = f"{name}/refs({DATASETS[name].partition}).p, finetune_{name}_val.json or parquet files"
        raise UsageError(f"Found no {name} in {place}: expected {wanted}.{hint}")
    return found


def read_own(
    place: Path, unsplit: str, corners: bool, images: str | None, also: Sequence[str | Path] = ()
) -> Annotated:
    """One COCO-style file, or a folder with one for each split. Pictures not found near it may lie below `also`."""
    files = {unsplit: place}
    if place.is_dir():
        by_folder = {
            s: list(path.glob("*.json")) for path in place.iterdir() if (s := _SPLIT_OF.get(path.name.casefold()))
        }
        lone = list(place.glob("*.json"))
        files = (
            _split_files(place, r"(?:.*[-_.])?(train|val|valid|test[ab]?)(?:\d{4})?\.json")
            or {
                split: own[0] for split, own in by_folder.items() if own and all(len(x) < 2 for x in by_folder.values())
            }
            or ({unsplit: lone[0]} if len(lone) == 1 else {})
        )
    if not files:
        raise UsageError(f"{place} should hold train.json, val.json or test.json, or one COCO-style file.")
    others = list(filter(Path.is_dir, (Path(each).expanduser() for each in (place, *also))))
    return _read_files(files, corners, PictureFinder(images, others))


def _read_files(files: Mapping[str, Path], corners: bool, finder: PictureFinder) -> Annotated:
    splits: dict[str, list[Scene]] = defaultdict(list)
    dropped: dict[str, int] = defaultdict(int)
    models: set[str] = set()
    for split, path in files.items():
        file = coco_rows(path, corners)
        models.update(file["models"])
        folders = picture_folders(path, file["pictures"])
        for own, (rows, count) in file["splits"].items():
            name = split_name(own, path) if own else split
            splits[name] += from_rows(rows, partial(finder.find, folders=folders, split=name))
            dropped[name] += count
    return Annotated({split: merged(own) for split, own in splits.items()}, dict(dropped), models=sorted(models))


def _mdetr_names(name: str) -> str:
    return rf"finetune_{re.escape(name)}_([a-z]+)\.json"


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
