"""Finds media files below folders, by their names."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mmbench.errors import UsageError, some_of
from mmbench.media.sources import Kind, kind_of, media_stem


def files_below(folder: Path) -> Iterator[tuple[Path, os.DirEntry[str]]]:
    """Each with its own folder. Without the `._` companions that macOS leaves beside files, or unreadable folders."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
            yield from files_below(folder / entry.name)
        elif not entry.name.startswith("._"):
            yield folder, entry


class MediaIndex:
    """Files by their exact stem, so that `video1` can never stand for `video10`."""

    def __init__(self, folders: Sequence[Path], kinds: Sequence[Kind]) -> None:
        self._files: dict[str, list[Path]] = defaultdict(list)
        for parent, entry in (found for folder in folders for found in files_below(folder)):
            if kind_of(entry.name) in kinds and (not entry.is_symlink() or Path(entry).exists()):
                self._files[media_stem(entry.name)].append(parent / entry.name)

    def find(self, names: Iterable[str]) -> Path | None:
        """The file with the first of `names` that any has."""
        paths = next(filter(None, map(self._files.get, names)), [])
        if len(paths) > 1:
            raise UsageError(f"Several files could be one item: {some_of(map(str, sorted(paths)))}. Keep only one.")
        return paths[0] if paths else None
