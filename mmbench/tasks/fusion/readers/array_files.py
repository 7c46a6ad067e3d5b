"""The named arrays in a user's NPZ, NPY and HDF5 files, sorted into splits."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.errors import UsageError
from mmbench.tasks.data_files import as_text, reading
from mmbench.tasks.fusion.options import plain_name
from mmbench.tasks.fusion.readers.naming import take_split
from mmbench.tasks.splits import SPLIT_OF

SUFFIXES = (".npz", ".npy", ".h5", ".hdf5")

Arrays = dict[str, Any]  # NumPy arrays, or HDF5 datasets that are read as they are sliced


class Rows:
    """Some rows of an array, read only when sliced."""

    def __init__(self, array: Any, rows: np.ndarray) -> None:
        self.array, self.rows, self.dtype, self.shape = array, rows, array.dtype, (len(rows), *array.shape[1:])

    def __getitem__(self, some: slice) -> np.ndarray:
        return self.array[self.rows[some]]


def arrays_by_split(files: Mapping[str, Path], opened: ExitStack, notes: list[str]) -> dict[str, Arrays]:
    """The split is a word in each array's name, or else an array called `split` gives it for each sample."""
    found: dict[str | None, Arrays] = defaultdict(dict)
    for place, path in files.items():
        with reading(path):
            inside = _open(path, opened)
        stem = str(Path(place).with_suffix(""))
        for key, array in inside.items():
            # Among several files, a lone array goes by its file's name, and others take their split from it.
            lone = len(files) > 1 and len(inside) == 1
            split, name = take_split(stem if lone else key)
            split = split or (take_split(stem)[0] if len(files) > 1 else None)
            if not array.shape:
                notes.append(f"{key} in {place} is a single value, and is not used.")
            elif not name or found[split].setdefault(name, array) is not array:
                raise UsageError(f"{key or place} in {place} needs a name of its own, such as train/audio.")
    if None not in found:
        return {split: arrays for split, arrays in found.items() if split}
    whole = found.pop(None)
    if found or len(keys := whole.keys() & {"split", "splits"}) != 1:
        raise UsageError(
            f"These arrays belong to no split: {', '.join(whole)}. Name every array like train/audio or audio_test, "
            "or name none so and add an array `split` with train, valid or test for each sample."
        )
    same_length("The", whole)
    words = [plain_name(as_text(word)) for word in np.ravel(whole.pop(keys.pop())[:])]
    if odd := sorted(set(words) - SPLIT_OF.keys()):
        raise UsageError(f"The array `split` must say train, valid or test, but it holds {odd[0]!r}.")
    splits = np.array([SPLIT_OF[word] for word in words])
    return {s: {name: Rows(a, np.flatnonzero(splits == s)) for name, a in whole.items()} for s in sorted(set(splits))}


def same_length(whose: str, arrays: Arrays) -> int:
    if len(lengths := {array.shape[0] for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise UsageError(f"{whose} arrays must all have a row for each sample, but they are {shapes}.")
    return lengths.pop()


def _open(path: Path, opened: ExitStack) -> Arrays:
    if path.suffix.casefold() == ".npy":
        return {"": np.load(path, mmap_mode="r")}
    if path.suffix.casefold() == ".npz":
        with path.open("rb") as file:
            return dict(np.lib.npyio.NpzFile(file))
    import h5py

    arrays: Arrays = {}

    def visit(name: str, link: Any) -> None:
        # Another file's bytes would be read without being fingerprinted.
        item = None if isinstance(link, h5py.ExternalLink) else hdf5[name]
        if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
            raise UsageError(f"{name} in {path} is stored in another file. Save a copy that holds its own data.")
        if isinstance(item, h5py.Dataset):
            arrays[name] = item

    hdf5 = opened.enter_context(h5py.File(path))
    links: dict[str, Any] = {}
    hdf5.visititems_links(links.__setitem__)
    for name, link in links.items():
        visit(name, link)
    return arrays
