"""A user's own arrays: which are labels, masks and modalities, and where their valid steps lie."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mmbench.errors import UsageError, unknown
from mmbench.tasks.data_files import as_text, files_under, reading
from mmbench.tasks.fusion.options import Target, plain_name
from mmbench.tasks.fusion.readers.array_files import SUFFIXES, Arrays, arrays_by_split, same_length
from mmbench.tasks.fusion.readers.labels import label_target, plain_labels
from mmbench.tasks.fusion.readers.padding import filled_steps, first_steps, first_to_last, unless_empty
from mmbench.tasks.fusion.writing import About, Chunk, Padded, Writer, check_size, row_slices
from mmbench.tasks.tabular import tidy

_LABEL_WORDS = {"label", "labels", "target", "targets"}
_EXTENTS = ("mask", "masks", "lengths", "length", "len", "lens")
_IDS, _GROUPS = ("id", "ids"), ("group", "groups")
_CHANNELS = (1, 3, 4)


def find(data: Path) -> dict[str, Path]:
    if data.is_file():
        return {data.name: data} if data.suffix.casefold() in SUFFIXES else {}
    return {path.relative_to(data).as_posix(): path for path in files_under(data, *SUFFIXES)}


def read(
    files: Mapping[str, Path],
    writer: Writer,
    target: Literal["auto"] | Target = "auto",
    labels: str | None = None,
    aligned: bool | None = None,
    padding: str = "zeros",
    pictures: Sequence[str] | None = None,
) -> About:
    with ExitStack() as opened:
        splits = arrays_by_split(files, opened, writer.notes)
        opened.enter_context(reading(Path(os.path.commonpath(list(files.values())))))
        names = sorted({name for arrays in splits.values() for name in arrays})
        for split, arrays in splits.items():
            if lacking := [name for name in names if name not in arrays]:
                raise UsageError(f"The {split} split lacks {', '.join(lacking)}, which another split has.")
        roles = _Roles(names, labels, pictures or (), writer.notes)
        parts = {split: _Part(split, arrays, roles) for split, arrays in sorted(splits.items())}
        parts = {split: part for split, part in parts.items() if part.count}
        if not parts:
            raise UsageError("The data has no samples.")
        steps = max(steps or 0 for part in parts.values() for steps in part.steps.values())
        check_size(sum(part.count for part in parts.values()), len(roles.modalities), steps)
        target = label_target([part.labels for part in parts.values()], target)
        if aligned and not all(part.could_align() for part in parts.values()):
            raise UsageError("task.aligned=true needs one number of steps in all modalities, and text as words.")
        aligned = all(part.lengths_agree() for part in parts.values()) if aligned is None else aligned
        found: Counter[str] = Counter()
        for part in parts.values():
            for rows in row_slices(part.count, *(part.arrays[name] for name in roles.modalities)):
                writer.add(part.chunk(rows, target, aligned, padding == "zeros", found))
        texts = {name: (part.steps[name] is not None, None) for name in part.texts}
    if found["zeros"]:
        writer.notes.append(
            f"{found['zeros']:,} zero steps at the ends of sequences are read as padding; task.padding=off keeps them."
        )
    if found["gaps"]:
        writer.notes.append(f"{found['gaps']:,} steps are masked in only some aligned modalities, and are zeros there.")
    return About("arrays", target, aligned, texts=dict(texts))


class _Roles:
    """What each name stands for."""

    def __init__(self, names: Collection[str], labels: str | None, pictures: Sequence[str], notes: list[str]) -> None:
        candidates = [name for name in names if _LABEL_WORDS & set(name.split("_"))] or list({"y"} & set(names))
        if labels is None and len(candidates) != 1:
            raise UsageError(
                f"Expected one array called labels, but the arrays are {', '.join(names) or 'none'}. "
                "Choose with --set task.labels=NAME."
            )
        self.labels = candidates[0] if labels is None else plain_name(labels)
        if self.labels not in names:
            raise unknown("array", self.labels, names)
        if others := [name for name in candidates if name != self.labels]:
            notes.append(f"Not used as inputs, since they are named like labels: {', '.join(others)}.")
        self.ids, self.groups = (next((name for name in names if name in words), None) for words in (_IDS, _GROUPS))
        extents = [name for name in names if name.rpartition("_")[2] in _EXTENTS]
        self.modalities = [name for name in names if name not in (self.labels, *candidates, *extents, *_IDS, *_GROUPS)]
        self.extents = {name.rpartition("_")[0]: name for name in sorted(extents, key=lambda name: "mask" in name)}
        if not self.modalities or "all" in self.modalities:
            raise UsageError(f"Expected some modality, and none called `all`, but the arrays are {', '.join(names)}.")
        for name in (*filter(None, self.extents), *pictures):
            if name not in self.modalities:
                raise unknown(f"modality in {self.extents.get(name, 'task.pictures')}:", name, self.modalities)
        self.pictures = pictures


class _Part:
    """The arrays of one split."""

    def __init__(self, split: str, arrays: Arrays, roles: _Roles) -> None:
        self.split, self.arrays, self.roles = split, arrays, roles
        self.count = same_length(f"The {split} split's", arrays)
        self.labels = arrays[roles.labels][:]
        self.texts = [name for name in roles.modalities if arrays[name].dtype.kind in "USO"]
        # None for a sentence, whose steps are the backbone's tokens.
        self.steps = {name: self._steps(name) for name in roles.modalities}

    def could_align(self) -> bool:
        return len(steps := set(self.steps.values())) == 1 and None not in steps

    def lengths_agree(self) -> bool:
        """Whether the samples' stated lengths, where a modality is there at all, are the same in every modality."""
        if not self.could_align():
            return False
        stated = [mask.sum(axis=1) for mask in self._stated_masks(slice(None)).values()]
        return not stated or bool(((stated == np.max(stated, axis=0)) | np.equal(stated, 0)).all())

    def chunk(self, rows: slice, target: Target, aligned: bool, trim_zeros: bool, found: Counter[str]) -> Chunk:
        values = {name: self._values(name, rows) for name in self.steps}
        filled = {name: each != "" if name in self.texts else filled_steps(each) for name, each in values.items()}
        stated = self._stated_masks(rows)
        for name, given in stated.items():
            if name not in self.texts and filled[name].any() and not (filled[name] & given).any() and given.any():
                raise UsageError(f"The lengths or mask of {name} select only zeros. A mask is True at the valid steps.")
        masks = {name: first_to_last(each) if trim_zeros else np.ones_like(each) for name, each in filled.items()}
        masks |= stated
        if aligned:
            # A step is kept if any modality has it, so no modality's length can cut another short.
            common: np.ndarray = np.logical_or.reduce(list(masks.values()))
            for name, given in stated.items():
                found["gaps"] += int((gaps := common & ~given & given.any(axis=1, keepdims=True)).sum())
                values[name][gaps] = "" if name in self.texts else 0
            masks = {name: common & stated.get(name, common).any(axis=1, keepdims=True) for name in masks}
        for name in masks.keys() - stated.keys():
            if trim_zeros:
                masks[name] = unless_empty(masks[name], filled[name])
            if name not in self.texts:
                found["zeros"] += int((~masks[name]).sum())
        streams = {name: Padded(each, masks[name]) for name, each in values.items() if name not in self.texts}
        words = {name: self._words(name, values[name], masks[name]) for name in self.texts}
        ids, groups = (self._strings(name, rows) for name in (self.roles.ids, self.roles.groups))
        ids = ids or [f"{self.split}/{row}" for row in range(rows.start, rows.stop)]
        return Chunk(self.split, ids, plain_labels(self.labels[rows], target), streams, groups, words)

    def _steps(self, name: str) -> int | None:
        shape, kind = self.arrays[name].shape, self.arrays[name].dtype.kind
        if name in self.texts and len(shape) <= 2:
            return shape[1] if shape[1:] not in ((), (1,)) else None
        if kind not in "biuf" or len(shape) > 5 or 0 in shape[1:] or (name in self.roles.pictures and len(shape) < 3):
            raise UsageError(f"{name} is {self.arrays[name].dtype} {shape}: neither features, pictures nor text.")
        axes_of_a_step = 2 if name in self.roles.pictures else 3 if len(shape) > 3 else 1
        if axes_of_a_step == 3 and (shape[-3] in _CHANNELS) == (shape[-1] in _CHANNELS):
            raise UsageError(
                f"{name} is {shape}, so it is read as pictures, but it is unclear which axis has their 1, 3 or 4 "
                f"channels. For grey pictures without such an axis, add --set task.pictures={name}."
            )
        return shape[1] if len(shape) > axes_of_a_step + 1 else 1

    def _values(self, name: str, rows: slice) -> np.ndarray:
        """(n, T) strings, (n, T, width) features, or (n, T, C, H, W) pictures."""
        values = np.array(self.arrays[name][rows])
        lead = len(values), self.steps[name] or 1
        if name in self.texts:
            if values.dtype.kind == "O" and not all(isinstance(each, str | bytes) for each in values.flat):
                raise UsageError(f"{name} has rows of different lengths. Pad them, and add {name}_lengths.")
            return np.array([tidy(as_text(each)) for each in values.flat]).reshape(lead)
        if name in self.roles.pictures:
            return values.reshape(*lead, -1, *values.shape[-2:])
        if values.ndim <= 3:
            return values.reshape(*lead, -1)
        values = values.reshape(*lead, *values.shape[-3:])
        return np.moveaxis(values, 4, 2) if values.shape[4] in _CHANNELS else values

    def _stated_masks(self, rows: slice) -> dict[str, np.ndarray]:
        return {name: mask for name in self.steps if (mask := self._stated(name, rows)) is not None}

    def _stated(self, name: str, rows: slice) -> np.ndarray | None:
        """The mask that the data gives for this modality, or for all sequences at once."""
        steps = self.steps[name]
        key = self.roles.extents.get(name) or (self.roles.extents.get("") if steps != 1 else None)
        if key is None or steps is None:
            return None
        given = np.asarray(self.arrays[key][rows])
        if "mask" not in key.rpartition("_")[2]:
            return first_steps(given, steps, f"{self.split} {key}")
        if given.size != len(given) * steps or not np.isin(given, (0, 1)).all():
            raise UsageError(f"{key} must be true or false for each of the {steps} steps of each sample of {name}.")
        return given.reshape(-1, steps).astype(bool)

    def _words(self, name: str, values: np.ndarray, mask: np.ndarray) -> list[list[str]]:
        if self.steps[name] is None:
            return [str(sentence).split() for sentence in values[:, 0]]
        return [row[valid].tolist() for row, valid in zip(values, mask, strict=True)]

    def _strings(self, name: str | None, rows: slice) -> list[str] | None:
        given: Any = () if name is None else self.arrays[name][rows]
        return ["_".join(map(as_text, np.ravel(each))) for each in given] or None
