"""A manifest: a user's own table of captions and modalities."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from mmbench.errors import UsageError, some_of
from mmbench.media.sources import Kind, Source, kind_of
from mmbench.tasks.captions import CAPTION_KEYS, CaptionKinds, joined, mismatch, row_kinds
from mmbench.tasks.retrieval.corpus import Corpus, Item
from mmbench.tasks.splits import SPLIT_OF
from mmbench.tasks.tabular import Record, csv_records, json_records, tidy

_ID = ("id", "item_id", "clip_id", "video_id", "image_id")
_SPLIT = ("split", "subset", "partition")
# In the order of preference for what the task retrieves.
_KNOWN_KINDS: dict[str, Kind] = {
    "video": "video",
    "image": "image",
    "audio": "audio",
    "depth": "image",
    "subtitle": "text",
    "subtitles": "text",
    "transcript": "text",
}
_JSON = (".jsonl", ".ndjson", ".json")


def read_manifest(path: Path, named: Sequence[str] = (), unsplit: str = "test", captioned: bool = True) -> Corpus:
    """Text columns besides subtitles may be labels that give the answer away, so only `named` ones are read.

    Without a column for the split, all rows are in `unsplit`. Unless `captioned`, rows may lack a caption.
    """
    header = CAPTION_KEYS if captioned else (*CAPTION_KEYS, *_KNOWN_KINDS)
    records = json_records(path) if path.suffix.casefold() in _JSON else csv_records(path, [header])
    if not records:
        raise UsageError(f"{path} has no rows.")
    columns = list(dict.fromkeys(name for record in records for name in record.values))
    caption_keys = [name for name in CAPTION_KEYS if name in columns][:1] or CAPTION_KEYS
    id_key = next((name for name in _ID if name in columns), None)
    split_key = next((name for name in _SPLIT if name in columns), None)
    kinds = _column_kinds(
        [name for name in columns if name not in (*caption_keys, id_key, split_key, "generated_by")], records
    )
    unused = [name for name, kind in kinds.items() if kind == "text" and name not in (*_KNOWN_KINDS, *named)]
    kinds = {name: kind for name, kind in kinds.items() if name not in unused}
    file_columns = [name for name, kind in kinds.items() if kind != "text"]
    if not file_columns:
        raise UsageError(f"{path} has no column of media files, such as video, image, audio or depth.")
    # A video's own track is its sound, unless the manifest says otherwise.
    soundtrack = file_columns[0] if kinds[file_columns[0]] == "video" and "audio" not in kinds else None

    splits: dict[str, dict[str, Item]] = defaultdict(dict)
    rows: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        cells = {name: text for name in kinds if (text := record.text(name))}
        item_id = record.required(id_key) if id_key else record.required(*file_columns)
        sources, faults = _locate(cells, kinds, path.parent)
        if soundtrack in sources:
            sources["audio"] = Source("audio", path=sources[soundtrack].path)
        elif soundtrack in faults:
            faults["audio"] = faults[soundtrack]
        captions = record.texts(*caption_keys) if captioned or record.first(caption_keys) else []
        item, split = (
            Item(item_id, tuple(captions), sources, faults),
            _split(record, split_key) if split_key else unsplit,
        )
        splits[split][item_id] = _merged(splits[split][item_id], item, record) if item_id in splits[split] else item
        rows[split].append(record)

    if unsplit == "test" and "test" not in splits:
        raise UsageError(f"{path} has no row whose split is test. To train on it for another task, see task.train.")

    # Only a picture's captions have kinds, and only if one row lists them all.
    whole = [split for split in splits if len(rows[split]) == len(splits[split]) and kinds[file_columns[0]] == "image"]
    found = {split: _caption_kinds(rows[split], caption_keys, strict=unsplit == "train") for split in whole}
    if soundtrack:
        kinds = {soundtrack: "video", "audio": "audio", **kinds}
    items = {split: list(own.values()) for split, own in splits.items()}
    return Corpus(items, kinds, unused, caption_kinds={split: own for split, own in found.items() if own})


def find_manifest(data: Path | None) -> Path:
    if data is None:
        raise UsageError("The retrieval task reads your own manifest. Give its CSV or JSON Lines file with --data.")
    if data.is_file():
        return data
    files = [path for path in sorted(data.iterdir()) if path.suffix.casefold() in (".csv", ".tsv", ".jsonl")]
    files = [path for path in files if path.stem.casefold() == "manifest"] or files
    if len(files) != 1:
        found = some_of(path.name for path in files) or "no CSV or JSON Lines file"
        raise UsageError(f"{data} holds {found}. Give the manifest itself with --data.")
    return files[0]


def _caption_kinds(records: Sequence[Record], keys: Sequence[str], strict: bool) -> CaptionKinds | None:
    """Lists of one length have kinds. Other lengths are an error if `strict`, or if any row names its kinds."""
    each = [row_kinds(record, keys) for record in records]
    for record, kinds in zip(records, each, strict=True):
        if problem := mismatch(each[0], kinds):
            if strict or any(own and own.declared for own in each):
                raise record.error(problem)
            return None
    return reduce(joined, each)


def _column_kinds(columns: Sequence[str], records: Sequence[Record]) -> dict[str, Kind]:
    """A column is known by its name, or else by its file endings. Media come first, whatever the file's order."""
    kinds: dict[str, Kind] = {}
    for name in columns:
        cells = [cell for record in records if (cell := record.values.get(name)) not in (None, "")]
        if not cells or (name not in _KNOWN_KINDS and any(isinstance(cell, dict | list) for cell in cells)):
            continue
        found = {kind for cell in cells if "://" not in str(cell) and (kind := kind_of(str(cell).strip()))}
        if _KNOWN_KINDS.get(name) in ("audio", "text"):
            kinds[name] = _KNOWN_KINDS[name]
        elif len(found) > 1:
            raise UsageError(f"{records[0].path}: the column {name} mixes {' and '.join(sorted(found))} files.")
        else:
            kinds[name] = found.pop() if found else _KNOWN_KINDS.get(name, "text")
    known, by_kind = list(_KNOWN_KINDS), ["video", "image", "audio", "text"]

    def place(name: str) -> tuple[bool, int, str]:
        rank = known.index(name) if name in known[:3] else 3 + by_kind.index(kinds[name])
        return name == "depth" or kinds[name] == "text", rank, name

    return {name: kinds[name] for name in sorted(kinds, key=place)}


def _locate(cells: dict[str, str], kinds: dict[str, Kind], folder: Path) -> tuple[dict[str, Source], dict[str, str]]:
    sources, faults = {}, {}
    for name, cell in cells.items():
        if kinds[name] == "text":
            sources[name] = Source("text", tidy(cell))
        # Unlike Path.is_file, this never raises, whatever the cell holds.
        elif os.path.isfile(path := folder / cell.replace("\\", "/")):  # noqa: PTH113
            sources[name] = Source(kinds[name], path=path)
        else:
            faults[name] = f"no file {cell}"
    return sources, faults


def _split(record: Record, key: str) -> str:
    name = record.required(key)
    if name.casefold() not in SPLIT_OF:
        raise record.error(f"the split should be train, val or test, but is {name!r}")
    return SPLIT_OF[name.casefold()]


def _merged(first: Item, again: Item, record: Record) -> Item:
    """Rows with one id are one item with several captions. They may leave its other cells empty."""
    for name, source in again.sources.items():
        if first.sources.get(name, source) != source:
            raise record.error(f"{first.id} already has another {name}; give each item an id of its own")
    faults = {**first.faults, **again.faults}
    sources = {name: source for name, source in {**first.sources, **again.sources}.items() if name not in faults}
    return Item(first.id, first.captions + again.captions, sources, faults)
