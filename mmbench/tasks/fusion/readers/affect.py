"""The pickles of MOSI, MOSEI, UR-FUNNY and MUStARD, as MultiBench, MulT, MMSA and MISA lay them out."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.errors import UsageError, some_of
from mmbench.tasks.data_files import as_text, files_under, load_pickle, reading
from mmbench.tasks.fusion.readers.naming import take_split
from mmbench.tasks.fusion.readers.padding import filled_steps, first_steps, from_first, unless_empty
from mmbench.tasks.fusion.writing import About, Chunk, Padded, Writer, row_slices

_MODALITIES = ("text", "audio", "vision")
_YOUTUBE_ID_LENGTH = 11


def find(data: Path) -> dict[str, Path]:
    """The one pickle nearest to the top of a folder, or MISA's one for each split."""
    found = [data] if data.is_file() else files_under(data, ".pkl", ".pickle")
    found = [path for path in found if len(path.parts) == min(len(each.parts) for each in found)]
    by_split = [path for path in found if take_split(path.stem)[1] == ""]
    if len({take_split(path.stem)[0] for path in by_split}) == len(by_split) > 1:
        found = by_split
    elif len(found) > 1:
        names = some_of(str(path.relative_to(data)) for path in found)
        raise UsageError(f"{data} holds several pickles, whose results differ: {names}. Give --data one of them.")
    return {path.name: path for path in found}


def read(files: Mapping[str, Path], writer: Writer, sentiment: bool) -> About:
    about = About("", "sentiment" if sentiment else "classification", aligned=True, group_name="videos")
    naming = _Naming(sentiment)
    for path in files.values():
        content = load_pickle(path)
        with reading(path):
            if isinstance(content, list):
                split = take_split(path.stem)[0] if len(files) > 1 else None
                _read_misa(split or "all", content, naming, writer, about)
                continue
            splits = {take_split(as_text(k))[0]: v for k, v in content.items()} if isinstance(content, dict) else {}
            if not all(isinstance(splits.get(split), dict) for split in ("train", "val", "test")):
                raise UsageError(f"{path} must be a dictionary of train, valid and test, each a dictionary of arrays.")
            for split in ("train", "val", "test"):
                _read_arrays(split, {as_text(k).casefold(): v for k, v in splits[split].items()}, naming, writer, about)
    if dropped := ", ".join(f"{count:,} in {split}" for split, count in about.dropped.items() if count):
        writer.notes.append(f"Samples whose text is all zeros are left out, as in MultiBench: {dropped}.")
    return about


class _Naming:
    """Ids, videos and labels, which all the layouts treat alike."""

    def __init__(self, sentiment: bool) -> None:
        self.sentiment = sentiment
        self._seen: Counter[tuple[str, str]] = Counter()

    def ids(self, split: str, raw: Sequence[Any]) -> tuple[list[str], list[str] | None]:
        """An id may be text, bytes, a number or a triple. Only the sentiment sets' ids begin with their video."""
        parts = [[as_text(part) for part in np.ravel(each)] for each in raw]
        ids = []
        for name in map("_".join, parts):
            # The humour and sarcasm files may number each split's samples afresh.
            name = name if self.sentiment else f"{split}/{name}"
            self._seen[split, name] += 1
            ids.append(name if self._seen[split, name] == 1 else f"{name}#{self._seen[split, name]}")
        return ids, [_video(each[0]) for each in parts] if self.sentiment else None

    def labels(self, raw: Any) -> np.ndarray:
        first = np.asarray(raw, dtype=np.float64).reshape(len(raw), -1)[:, 0]
        if not np.isfinite(first).all():
            raise ValueError(f"label {np.isfinite(first).argmin()} is not a number")
        return first if self.sentiment else (first >= 1).astype(np.int64)


def _video(name: str) -> str:
    # A bare YouTube id may itself end in an underscore and digits.
    ending = r"\$_\$.*|\[\d+\]$" + ("" if len(name) == _YOUTUBE_ID_LENGTH else r"|_\d+$")
    return re.sub(ending, "", name, count=1)


def _read_arrays(split: str, arrays: Mapping[str, Any], naming: _Naming, writer: Writer, about: About) -> None:
    mmsa = "regression_labels" in arrays
    streams = {name: np.asarray(arrays[name]) for name in _MODALITIES}
    if not len(streams["text"]):
        return
    labels = naming.labels(arrays["regression_labels" if mmsa else "labels"])
    ids, videos = naming.ids(split, arrays["id"])
    if len(ids) != len(labels) or any(each.ndim != 3 or len(each) != len(ids) for each in streams.values()):
        shapes = ", ".join(f"{name} {each.shape}" for name, each in streams.items())
        raise ValueError(
            f"{split} has {len(ids)} ids, {len(labels)} labels, {shapes}; expected (samples, steps, width)"
        )
    aligned = len({each.shape[1] for each in streams.values()}) == 1 and "audio_lengths" not in arrays
    about.layout, about.aligned = "mmsa" if mmsa else "multibench", about.aligned and aligned
    if mmsa and "raw_text" in arrays:
        about.texts["text"] = False, streams["text"].shape[1]
    for rows in row_slices(len(ids), *streams.values()):
        filled = {name: filled_steps(each[rows]) for name, each in streams.items()}
        masks = {name: from_first(filled["text" if aligned else name]) for name in streams}
        if mmsa:
            # Padded BERT rows need not be zero, so only the token mask tells the text's length.
            tokens = np.asarray(arrays["text_bert"][rows])[:, 1].sum(axis=1)
            for name, each in streams.items():
                lengths = tokens if aligned or name == "text" else arrays[f"{name}_lengths"][rows]
                masks[name] = first_steps(lengths, each.shape[1], f"{split} {name}_lengths")
        has_text = filled["text"].any(axis=1) | mmsa
        about.dropped[split] = about.dropped.get(split, 0) + int((~has_text).sum())
        own, kept = np.flatnonzero(has_text), np.flatnonzero(has_text) + rows.start
        padded = {
            name: Padded(each[kept], unless_empty(masks[name], filled[name])[own]) for name, each in streams.items()
        }
        words = {name: [as_text(arrays["raw_text"][row]).split() for row in kept] for name in about.texts}
        groups = videos and [videos[row] for row in kept]
        writer.add(Chunk(split, [ids[row] for row in kept], labels[kept], padded, groups, words))


def _read_misa(split: str, samples: Sequence[Any], naming: _Naming, writer: Writer, about: About) -> None:
    """A list of ((word ids, vision, audio, words), label, id), with a step for each word."""
    about.layout, about.texts["text"] = "misa", (True, None)
    ids, videos = naming.ids(split, [sample[2] for sample in samples])
    for row, ((_, vision, audio, words), label, _) in enumerate(samples):
        if not len(vision) == len(audio) == len(words):
            raise ValueError(f"{ids[row]} has {len(words)} words, {len(audio)} audio and {len(vision)} vision steps")
        streams = {name: Padded.whole(np.asarray(each)[None]) for name, each in (("audio", audio), ("vision", vision))}
        streams = {name: Padded(v, unless_empty(mask, filled_steps(v))) for name, (v, mask) in streams.items()}
        text = {"text": [[as_text(word) for word in words]]}
        writer.add(Chunk(split, [ids[row]], naming.labels([label]), streams, videos and [videos[row]], text))
