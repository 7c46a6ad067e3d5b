"""Hub copies. Each becomes a folder with a split file of CoOp's form, holding the pictures' own bytes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mmbench.console import note
from mmbench.errors import UsageError
from mmbench.storage.atomic import build_folder_once
from mmbench.storage.hashing import digest, file_digests
from mmbench.storage.hub import hub_errors, snapshot, split_revision
from mmbench.storage.locations import cache_folder
from mmbench.tasks.base_to_novel.catalogue import Dataset
from mmbench.tasks.base_to_novel.collection import Collection
from mmbench.tasks.base_to_novel.layouts import split_file
from mmbench.tasks.shards import read_shard
from mmbench.tasks.splits import SPLIT_OF, SPLITS
from mmbench.tasks.tabular import read_text

_REMEDY = "To use a local copy, give its folder with --data; docs/base-to-novel.md shows the layouts."

Rows = Iterator[tuple[str, bytes, int]]  # split, picture, label


def copy_files(folder: Path) -> list[Path]:
    """The files that make `folder` a downloaded hub copy: parquet, or WebDataset shards."""
    return sorted(
        path for pattern in ("*.parquet", "*/*.parquet", "test/*.tar", "train/*.tar") for path in folder.glob(pattern)
    )


def read_copy(name: str, record: Dataset, reference: str) -> Collection:
    """`reference` is a hub id or a folder."""
    identity: object = reference
    if (local := Path(reference).expanduser()).is_dir():
        files = file_digests([*copy_files(local), *local.glob("classnames.txt"), *local.glob("README.md")])
        reference, identity = str(local.resolve()), sorted((file.name, value) for file, value in files.items())
    folder = build_folder_once(
        cache_folder("datasets") / f"{name}-{digest(identity)[:12]}", partial(_convert, reference)
    )
    collection = split_file(folder, replace(record, images="", split_file="split.json"))
    collection.deviations.append(f"{name} is a hub copy, whose split and class order are not CoOp's")
    return replace(collection, from_hub=True)


def _convert(reference: str, folder: Path) -> None:
    local = Path(reference).is_dir()
    shards = any(Path(reference).glob("test/*.tar")) if local else reference.startswith("clip-benchmark/wds_")
    names, rows = _webdataset(reference, local) if shards else _parquet(reference, local)
    note(f"Unpacking {reference}")
    entries: dict[str, list[Any]] = {split: [] for split in SPLITS}
    for split, content, label in rows:
        if not 0 <= label < len(names):
            raise UsageError(f"A {split} picture of {reference} has the label {label}, which has no name.")
        # Pillow goes by the content; the ending only marks the kind of file.
        file = f"{split}/{len(entries[split]) // 10_000}/{len(entries[split])}.jpg"
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(content)
        entries[split].append([file, label, names[label]])
    if not entries["test"]:  # as in Food-101
        entries["test"], entries["val"] = entries["val"], []
    (folder / "split.json").write_text(json.dumps(entries))


def _parquet(reference: str, local: bool) -> tuple[Sequence[str], Rows]:
    import datasets

    repo, revision = (reference, None) if local else split_revision(reference)
    with hub_errors(repo, _REMEDY):
        tables = {SPLIT_OF[k]: v for k, v in datasets.load_dataset(repo, revision=revision).items() if k in SPLIT_OF}
    features = next(iter(tables.values())).features if tables else {}
    image, label = (
        next((c for c in each if c in features), None) for each in (("image", "jpg"), ("variant", "label", "cls"))
    )
    if image is None or not (names := getattr(features.get(label), "names", None)) or all(map(str.isdecimal, names)):
        raise UsageError(f"{repo} needs an image column, and a label column that names its classes. {_REMEDY}")

    def rows() -> Rows:
        for split, table in tables.items():
            # Arrow batches hold the stored bytes, so nothing is decoded.
            for batch in table.select_columns([image, label]).with_format("arrow").iter(256):
                yield from ((split, row[image]["bytes"] or b"", row[label]) for row in batch.to_pylist())

    return names, rows()


def _webdataset(reference: str, local: bool) -> tuple[Sequence[str], Rows]:
    root = Path(reference) if local else snapshot(reference, "dataset", ["classnames.txt"], ["*/*.tar"], _REMEDY)

    def rows() -> Rows:
        for shard in sorted(path for split in ("train", "test") for path in root.glob(f"{split}/*.tar")):
            for sample in read_shard(shard):
                if not (label := sample.members.get("cls", b"").strip()).isdigit():
                    raise UsageError(f"{shard} must hold a picture and a .cls for each sample, unlike {sample.key}.")
                yield shard.parent.name, sample.picture.data, int(label)

    return [line for line in read_text(root / "classnames.txt").splitlines() if line.strip()], rows()
