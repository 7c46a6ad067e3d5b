"""Hub copies of the datasets. Each becomes an ordinary folder, so that the same readers serve both."""

import io
import json
import shutil
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from mmbench.console import note, progress
from mmbench.errors import UsageError
from mmbench.media.sources import kind_of
from mmbench.storage.atomic import build_folder_once
from mmbench.storage.hashing import digest, file_digests
from mmbench.storage.hub import hub_errors, snapshot, split_revision
from mmbench.storage.locations import cache_folder
from mmbench.tasks.retrieval.catalogue import Dataset
from mmbench.tasks.shards import read_shard

_REMEDY = "To use a local copy, give its folder with --data; docs/data.md shows the layouts."
_TEST_SHARDS = "test/*.tar"
# FFmpeg and Pillow go by the content; an ending only marks the kind of file.
_ENDINGS = {"video": "mp4", "audio": "wav", "image": "jpg"}


def dataset_folder(task: str, record: Dataset, data: Path | None, other_copy: str | None) -> Path:
    """The folder to read: `data`, or the hub copy, fetched if need be."""
    if data is not None and other_copy is not None:
        raise UsageError(
            f"task.hub and a local dataset ({data}, from --data or MMBENCH_DATA) are both given. Drop one."
        )
    reference = other_copy or record.hub
    if data is None and other_copy and Path(other_copy).expanduser().is_dir():
        data = Path(other_copy).expanduser().resolve()
    if data is not None:
        packed = sorted({*data.glob("*.parquet"), *data.glob("*/*.parquet"), *data.glob(_TEST_SHARDS)})
        if not packed or any((data / layout.test).exists() for layout in record.layouts):
            return data
        return _converted(task, record, str(data), sorted(file_digests(packed).values()))
    if reference is None:
        raise UsageError(f"mmbench knows no hub copy of {task}. {_REMEDY}")
    if record.mirror and record.hub and split_revision(reference)[0] == split_revision(record.hub)[0]:
        listed = [] if record.target == "image" else [record.mirror.test, record.mirror.train]
        first, *others = (name for name in (*listed, *record.archives) if name)
        return snapshot(reference, "dataset", [first], others, _REMEDY)
    if "/wds_" in reference:  # CLIP_benchmark's copies
        return dataset_folder(task, record, snapshot(reference, "dataset", [_TEST_SHARDS], [], _REMEDY), None)
    return _converted(task, record, reference, reference)


def unpacked_archives(record: Dataset, root: Path) -> list[Path]:
    """The clips of the archives in `root`, unpacked once into the cache."""
    folders = []
    for pattern in record.archives:
        if parts := sorted(root.glob(pattern)):
            contents = file_digests(parts)
            name = f"{parts[0].name.partition('.')[0]}-{digest([contents[part] for part in parts])[:12]}"
            folders.append(build_folder_once(cache_folder("datasets") / name, partial(_unpack, parts)))
    return folders


def _unpack(parts: Sequence[Path], folder: Path) -> None:
    note(f"Unpacking {parts[0].name}")
    try:
        for name, content in _members(parts):
            # Only the last part of a name is used, so nothing can land outside the folder.
            name = (path := PurePosixPath(name)).name
            is_caption = path.parent.name == "caption" and path.suffix == ".txt"
            if (kind_of(name) or is_caption) and not name.startswith("._"):
                (place := folder / ("caption" if is_caption else "")).mkdir(exist_ok=True)
                with (place / name).open("xb") as file:
                    shutil.copyfileobj(content, file)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, FileExistsError) as error:
        raise UsageError(f"Cannot unpack {parts[0]}: {error}. Fetch the archive again.") from error


def _members(parts: Sequence[Path]) -> Iterator[tuple[str, IO[bytes]]]:
    if parts[0].suffix == ".zip":
        with zipfile.ZipFile(parts[0]) as archive:
            yield from ((info.filename, archive.open(info)) for info in archive.infolist() if not info.is_dir())
    else:
        with tarfile.open(fileobj=io.BufferedReader(_Joined(parts), 1 << 20), mode="r|*") as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, content


class _Joined(io.RawIOBase):
    """The pieces of a byte-split archive, read as one file."""

    def __init__(self, parts: Sequence[Path]) -> None:
        self._parts, self._offset = list(parts), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self._parts:
            with self._parts[0].open("rb") as file:
                file.seek(self._offset)
                if size := file.readinto(buffer):
                    self._offset += size
                    return size
            self._parts, self._offset = self._parts[1:], 0
        return 0


def _converted(task: str, record: Dataset, reference: str, identity: object) -> Path:
    wanted = ["image"] if record.target == "image" else ["video", "audio"]
    shards = sorted(Path(reference).glob(_TEST_SHARDS))
    fill = partial(_convert_shards, shards) if shards else partial(_convert, reference, wanted)
    return build_folder_once(cache_folder("datasets") / f"{task}-{digest(identity)[:12]}", fill)


def _convert_shards(shards: Sequence[Path], folder: Path) -> None:
    (folder / "images").mkdir()
    captions = []
    for number, sample in enumerate(sample for shard in shards for sample in read_shard(shard)):
        (folder / "images" / f"row{number}.jpg").write_bytes(sample.picture.data)
        captions.append(sample.captions()[0])
    _write_list(captions, folder)


def _write_list(captions: Sequence[Any], folder: Path) -> None:
    annotations = [{"video_id": f"row{number}", "desc": texts} for number, texts in enumerate(captions)]
    (folder / "descs_ret_test.json").write_text(json.dumps(annotations))


def _convert(reference: str, wanted: Sequence[str], folder: Path) -> None:
    """Write a repository's test split in the GRAM/VAST layout. The media bytes are copied, never re-encoded."""
    import datasets

    repo, revision = (reference, None) if Path(reference).is_dir() else split_revision(reference)
    with hub_errors(repo, _REMEDY):
        configs = datasets.get_dataset_config_names(repo, revision=revision)
        load = partial(datasets.load_dataset, repo, split="test", revision=revision)
        if "corpus" in configs:
            queries = load("queries" if "queries" in configs else "query")
            table, captions = _join_configs(load("corpus"), queries, load("qrels" if "qrels" in configs else "default"))
        else:
            table = load()
            captions = _row_captions(table, folder)
    media = [name for name in wanted if name in table.column_names]
    if not media:
        raise UsageError(f"{repo} has no {' or '.join(wanted)} column, only {', '.join(table.column_names)}.")
    for name in media:
        (folder / f"{name}s").mkdir()
    # Arrow batches hold the stored bytes, so no decoder of `datasets` is needed.
    rows = (row for batch in table.select_columns(media).with_format("arrow").iter(16) for row in batch.to_pylist())
    with progress(f"Unpacking {repo}", len(table)) as advance:
        for number, row in enumerate(rows):
            for name, cell in row.items():
                if cell and cell["bytes"]:
                    (folder / f"{name}s" / f"row{number}.{_ENDINGS[name]}").write_bytes(cell["bytes"])
            advance(1)
    _write_list(captions, folder)


def _row_captions(table: Any, folder: Path) -> list[Any]:
    for name in ("caption", "answer"):  # lmms-eval's COCO has its captions as answers
        if name in table.column_names:
            return list(table[name])
    if "label" not in table.column_names:
        raise UsageError(f"The hub copy has no caption or label column, only {', '.join(table.column_names)}.")
    if (names := getattr(table.features["label"], "names", None)) is None:
        labels = list(table["label"])
        if not all(isinstance(label, str) for label in labels):
            raise UsageError(f"The hub copy numbers its classes without naming them. {_REMEDY}")
        return labels
    (folder / "classes.txt").write_text("\n".join(names), encoding="utf-8")
    return [names[label] if label >= 0 else None for label in table["label"]]


def _join_configs(corpus: Any, queries: Any, judgements: Any) -> tuple[Any, list[list[str]]]:
    """The layout with a corpus, queries and judgements, in either direction: the media and each row's texts."""

    def ids(table: Any) -> list[str]:
        return [str(value) for value in table["id" if "id" in table.column_names else "_id"]]

    # M-BEIR's copies have both columns on both sides, one of them empty.
    media_is_corpus = any(
        (cell or {}).get("bytes")
        for name in _ENDINGS
        if name in corpus.column_names
        for cell in corpus.data[name][:16].to_pylist()
    )
    media, texts = (corpus, queries) if media_is_corpus else (queries, corpus)
    media_key, text_key = ("corpus-id", "query-id") if media_is_corpus else ("query-id", "corpus-id")
    text_of = dict(zip(ids(texts), texts["text"], strict=True))
    captions = defaultdict(list)
    for row in judgements:
        if row["score"] > 0:
            captions[str(row[media_key])].append(text_of[str(row[text_key])])
    return media, [captions[name] for name in ids(media)]
