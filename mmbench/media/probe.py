"""A quick, remembered look at each file, so that broken data stops a run before a model is loaded."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TypedDict

from mmbench.media.sources import Kind, MediaError
from mmbench.storage.hashing import memoised


class Probe(TypedDict, total=False):
    fault: str  # why the file cannot be decoded
    has_sound: bool
    size: list[int]


def probe_files(kind: Kind, paths: Iterable[Path]) -> dict[Path, Probe]:
    return memoised(f"probe-{kind}-1", partial(_probe, kind), paths, slow=True)


def _probe(kind: Kind, path: Path) -> Probe:
    # Imported here because a repeated command finds every answer in the memo.
    from mmbench.media.container import open_media
    from mmbench.media.image import checked_size
    from mmbench.media.video import read_timeline

    try:
        if kind == "image":
            return {"size": list(checked_size(path))}
        with open_media(path) as container:
            if kind == "video":
                return {"size": list(read_timeline(path, container).size)}
            if container.streams.audio and next(container.decode(audio=0), None) is None:
                raise MediaError(path, "its audio track is empty")
            return {"has_sound": bool(container.streams.audio)}
    except MediaError as error:
        return {"fault": error.reason}
