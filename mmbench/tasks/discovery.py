"""Finds media files below folders, by their names."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mmbench.errors import UsageError, some_of
from mmbench.media.sources import Kind, kind_of, media_stem


def files_below(folder: Path) -> Iterator[Path]:
    """Without the `._` companions that macOS leaves beside files."""
    for parent, _, names in os.walk(folder, followlinks=True):
        yield from (Path(parent, name) for name in names if not name.startswith("._"))


class MediaIndex:
    """Files by their exact stem, so that `video1` can never stand for `video10`."""

    def __init__(self, folders: Sequence[Path], kinds: Sequence[Kind]) -> None:
        self._files: dict[str, list[Path]] = defaultdict(list)
        for path in (path for folder in folders for path in files_below(folder)):
            if kind_of(path.name) in kinds and path.exists():
                self._files[media_stem(path.name)].append(path)

    def find(self, names: Iterable[str]) -> Path | None:
        """The file with the first of `names` that any has."""
        paths = next((self._files[name] for name in names if name in self._files), [])
        if len(paths) > 1:
            raise UsageError(f"Several files could be one item: {some_of(map(str, sorted(paths)))}. Keep only one.")
        return paths[0] if paths else None
