"""WebDataset shards: tar files in which neighbouring members with one stem are one sample."""

import glob
import io
import json
import os
import re
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Self

import xxhash

from mmbench.errors import UsageError, some_of
from mmbench.media.sources import Source, kind_of
from mmbench.storage.atomic import replacing
from mmbench.tasks.captions import CAPTION_KEYS, CaptionKinds, row_kinds
from mmbench.tasks.tabular import Record, parse_record, tidy

MAX_MEMBER_BYTES = 256 << 20
_ENDINGS = (".tar", ".tar.gz", ".tgz")


@dataclass(frozen=True)
class Sample:
    shard: Path
    key: str
    members: dict[str, bytes]  # by ending, such as jpg and json

    @property
    def picture(self) -> Source:
        endings = [ending for ending in self.members if kind_of(f".{ending}") == "image" and "." not in ending]
        if len(endings) != 1:
            raise UsageError(f"{self.shard}: {self.key} should have one picture, but has {some_of(self.members)}.")
        data = self.members[endings[0]]
        return Source(
            "image", path=self.shard / f"{self.key}.{endings[0]}", digest=xxhash.xxh3_128_hexdigest(data), data=data
        )

    def record(self) -> Record:
        """Its JSON member, if it has one."""
        return parse_record(self._text("json") or "{}", self.shard, f"{self.key}.json")

    def captions(self) -> tuple[list[str], CaptionKinds | None]:
        """The JSON member's `caption`, or else the lines of the text member, which have no kinds."""
        if (record := self.record()).first(CAPTION_KEYS) is None:
            return [tidy(line) for line in self._text("txt").splitlines() if line.strip()], None
        return record.texts(*CAPTION_KEYS), row_kinds(record, CAPTION_KEYS)

    def with_fields(self, fields: dict[str, object]) -> Sample:
        """This sample with more keys in its JSON member."""
        kept = {
            key: value for key, value in json.loads(self._text("json") or "{}").items() if key.casefold() not in fields
        }
        return Sample(self.shard, self.key, self.members | {"json": json.dumps(kept | fields).encode()})

    def _text(self, ending: str) -> str:
        try:
            return self.members.get(ending, b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UsageError(f"{self.shard}: {self.key}.{ending} is not UTF-8 text.") from None


def find_shards(place: str | Path) -> list[Path]:
    """The shards that a file, a folder, a wildcard or a range such as `{000..331}.tar` names, if any."""
    text = str(Path(place).expanduser())
    if os.path.isdir(text):  # noqa: PTH112
        found = sorted(Path(text).iterdir())
    elif numbers := re.search(r"\{(\d+)\.\.(\d+)\}", text):
        first, last = numbers.groups()
        names = (text.replace(numbers[0], f"{n:0{len(first)}d}", 1) for n in range(int(first), int(last) + 1))
        found = [_existing(Path(name)) for name in names]
    else:
        found = [Path(text)] if os.path.isfile(text) else sorted(map(Path, glob.glob(text)))  # noqa: PTH113, PTH207
    return [path.resolve() for path in found if path.name.casefold().endswith(_ENDINGS) and path.name[0] != "."]


def read_shard(path: Path) -> Iterator[Sample]:
    for key, members in groupby(_members(path), key=lambda member: member[0]):
        yield Sample(path, key, {ending: content for _, ending, content in members})


def write_shard(path: Path, samples: Iterable[Sample]) -> None:
    compressed = path.suffix.casefold() in (".gz", ".tgz")
    with replacing(path) as file, tarfile.open(fileobj=file, mode="w:gz" if compressed else "w") as tar:
        for sample in samples:
            for ending, content in sample.members.items():
                member = tarfile.TarInfo(f"{sample.key}.{ending}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


class _WholeHeader(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the end of the archive, which would drop samples silently."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # the end marker
                raise
            raise tarfile.ReadError("it is cut short or damaged") from None


def _members(path: Path) -> Iterator[tuple[str, str, bytes]]:
    try:
        with tarfile.open(path, "r|*", tarinfo=_WholeHeader) as tar:
            for member in tar:
                name = PurePosixPath(member.name)
                stem, dot, ending = name.name.partition(".")
                if member.size > MAX_MEMBER_BYTES:
                    raise UsageError(f"{path}: {name} is larger than {MAX_MEMBER_BYTES >> 20} MiB, the limit.")
                if stem and dot and member.isfile() and (content := tar.extractfile(member)):
                    yield str(name.with_name(stem)), ending.casefold(), content.read()
    except (tarfile.TarError, EOFError) as error:
        raise UsageError(f"Cannot read the shard {path}: {error}. Fetch it again.") from None


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise UsageError(f"The shard {path} does not exist.")
    return path
