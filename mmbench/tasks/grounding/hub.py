"""Hub copies in parquet, one row for each ref. Each becomes a folder in MDETR's layout."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmbench.console import note
from mmbench.errors import UsageError
from mmbench.storage.atomic import build_folder_once
from mmbench.storage.hashing import digest, file_digests
from mmbench.storage.hub import snapshot
from mmbench.storage.locations import cache_folder

_REMEDY = "To use a local copy, give its folder with --data; docs/grounding.md shows the layouts."
_COLUMNS = ("image", "file_name", "image_path", "answer", "sentences", "bbox", "split")


def parquet_files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("*.parquet"), *folder.glob("*/*.parquet")])


def fetched(reference: str, pattern: str = "*/*.parquet") -> Path:
    if (local := Path(reference).expanduser()).is_dir():
        return local.resolve()
    return snapshot(reference, "dataset", [pattern, pattern.rpartition("/")[2]], [], _REMEDY)


def converted(name: str, folder: Path) -> Path:
    if not (files := parquet_files(folder)):
        raise UsageError(f"There is no parquet file in {folder}. {_REMEDY}")
    key = digest(sorted((path.name, content) for path, content in file_digests(files).items()))
    return build_folder_once(cache_folder("datasets") / f"{name}-{key[:12]}", partial(_convert, name, files))


def _convert(name: str, files: Sequence[Path], folder: Path) -> None:
    note(f"Unpacking the hub copy of {name}")
    (folder / "images").mkdir()
    splits: dict[str, dict[str, list[Any]]] = defaultdict(lambda: {"images": [], "annotations": []})
    for path in files:
        try:
            for row in _rows(path):
                file, box, texts = _embedded(row, folder) if "answer" in row else _referring(row)
                own = splits[row.get("split") or re.split("[-.]", path.name)[0]]
                for text in texts:
                    own["annotations"].append({"image_id": len(own["images"]), "bbox": box})
                    own["images"].append({"id": len(own["images"]), "file_name": file, "caption": text})
        except (KeyError, TypeError, ValueError, OSError) as error:
            raise UsageError(
                f"{path} needs image, file_name, answer and bbox, or image_path, sentences and bbox: {error!r}."
            ) from error
    for split, content in splits.items():
        if not split.isalnum():
            raise UsageError(f"The hub copy has a split called {split!r}. Expected train, val, test, testA or testB.")
        (folder / f"finetune_{name}_{split}.json").write_text(json.dumps(content))


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        for batch in file.iter_batches(64, columns=[name for name in file.schema_arrow.names if name in _COLUMNS]):
            yield from batch.to_pylist()


def _embedded(row: dict[str, Any], folder: Path) -> tuple[str, list[float], list[str]]:
    """lmms-lab's form: the picture is in the row, whose file name ends in the annotation's id. Boxes are xywh."""
    name, content = re.sub(r"(\d{12})_\d+\.", r"\1.", Path(row["file_name"]).name), row["image"]["bytes"]
    if not (path := folder / "images" / name).exists():
        path.write_bytes(content)
    elif path.read_bytes() != content:
        raise UsageError(
            f"The hub copy has different pictures of {name} for different objects, so they may show the answer. "
            + _REMEDY
        )
    return name, row["bbox"], row["answer"]


def _referring(row: dict[str, Any]) -> tuple[str, list[float], list[str]]:
    """jxu124's form: the picture is elsewhere, and the box is x1, y1, x2, y2."""
    x1, y1, x2, y2 = row["bbox"]
    return Path(row["image_path"]).name, [x1, y1, x2 - x1, y2 - y1], [each["sent"] for each in row["sentences"]]
