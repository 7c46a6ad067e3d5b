"""What an input is, and how media files are told apart."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mmbench.errors import UsageError

Kind = Literal["text", "image", "video", "audio"]

_SUFFIXES: dict[Kind, str] = {
    "video": "mp4 mkv webm avi mov m4v mpg mpeg wmv flv 3gp 3g2 mts m2ts ogv gif",
    "audio": "wav mp3 flac ogg opus m4a aac",
    "image": "jpg jpeg png webp bmp tif tiff pgm ppm npy",
}
_KIND_OF_SUFFIX = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}

# The tower that encodes each kind of input.
TOWER_OF: dict[Kind, str] = {"text": "text", "image": "image", "video": "image", "audio": "audio"}


class MediaError(UsageError):
    """A file that cannot be decoded."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot decode {path}: {reason}. Replace the file, or remove it from the dataset.")
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Source:
    """One input: a text, or the picture or sound of a file. `digest` is the hash of the file's content."""

    kind: Kind
    text: str = ""
    path: Path | None = None
    digest: str = ""
    data: bytes = field(default=b"", repr=False)  # the content of a picture that lies in an archive
    crop: tuple[int, ...] = ()  # only this part of a picture: x1, y1, x2, y2

    @property
    def content(self) -> str:
        """What identifies this input wherever the file lies."""
        return f"{self.digest} {self.crop}" if self.crop else self.digest or self.text

    def hashed(self, digests: Mapping[Path, str]) -> Source:
        """With the hash of its file, if it has one."""
        return Source(self.kind, self.text, self.path, digests[self.path], self.data, self.crop) if self.path else self


def kind_of(name: str) -> Kind | None:
    _, dot, suffix = name.rpartition(".")
    return _KIND_OF_SUFFIX.get(suffix.lower()) if dot else None


def media_stem(name: str) -> str:
    """A file name without its media extensions. Ids may hold dots, so no other ending is cut."""
    while kind_of(name):
        name = name.rpartition(".")[0]
    return name
