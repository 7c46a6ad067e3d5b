"""Predictions keyed by id, in JSON Lines, CSV or NPZ. Their order never matters, and each id is there exactly once."""

import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.errors import UsageError, some_of
from mmbench.storage.atomic import replacing
from mmbench.tasks.tabular import Record, csv_records, json_records

MOST_ARRAY_BYTES = 32 << 30


def write_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as file:
        file.writelines(f"{json.dumps(row, ensure_ascii=False, default=str)}\n".encode() for row in rows)


def read_keyed(path: Path, ids: Sequence[str], field: str, columns: Sequence[str] = ()) -> list[Any]:
    """The value of each id, or None for an empty one. In a CSV file, several numbers have a column each."""
    if (suffix := path.suffix.casefold()) == ".npz":
        arrays = read_arrays(path)
        found, values = ids_in(arrays, "ids", path), array_in(arrays, f"{field}{'es' if field == 'box' else 's'}", path)
        if values.shape[:1] != (len(found),):
            raise UsageError(f"{path} has {len(found):,} ids, but its predictions have the shape {values.shape}.")
        return values[order_of(found, ids, path)].tolist()
    if suffix in (".csv", ".tsv"):
        records = csv_records(path, [["id"]])
        given = [_from_cells(record, field, columns) for record in records]
    elif suffix in (".jsonl", ".json"):
        records = json_records(path)
        if lacking := next((record for record in records if field not in record.values), None):
            raise lacking.error(f"there is no {field}")
        given = [record.values[field] for record in records]
    else:
        raise UsageError(f"{path} should end in .jsonl, .csv or .npz.")
    return [given[row] for row in order_of([record.required("id") for record in records], ids, path)]


def order_of(found: Sequence[str], wanted: Sequence[str], path: Path, what: str = "ids") -> np.ndarray:
    """Where each of `wanted` is among `found`."""
    place, known = {name: row for row, name in enumerate(found)}, set(wanted)
    faults = {
        "missing": [name for name in wanted if name not in place],
        "extra": [name for name in place if name not in known],
        "repeated": [name for name, count in Counter(found).items() if count > 1],
    }
    if lines := [f"{len(names):,} {kind}: {some_of(sorted(names))}" for kind, names in faults.items() if names]:
        listing = "\n  ".join(lines)
        raise UsageError(
            f"The {what} in {path} are not those of the test:\n  {listing}\n`mmbench data export` lists them."
        )
    return np.array([place[name] for name in wanted], dtype=np.int64)


def as_numbers(values: Sequence[Any], ids: Sequence[str], path: Path, size: int | None = None) -> np.ndarray:
    """(ids, size) floats. The size is by default that of the first."""
    cells = (cell for value in values for cell in (value if isinstance(value, list) else [value]))
    commas = [cell for cell in cells if isinstance(cell, str) and "," in cell]
    if commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise UsageError(
            f"{path}: the comma in {commas[0]} may mark decimals or thousands. Write numbers without commas."
        )
    rows = []
    for name, value in zip(ids, values, strict=True):
        try:
            rows.append(np.array(_number(value), dtype=np.float64).ravel())
        except TypeError, ValueError, OverflowError:
            raise UsageError(f"{path}: the prediction for {name} is not made of numbers: {str(value)[:60]}") from None
        if len(rows[-1]) != (size := size or len(rows[0]) or 1):
            raise UsageError(f"{path}: the prediction for {name} should have {size:,} numbers, not {len(rows[-1]):,}.")
    return np.stack(rows)


def require_finite(values: np.ndarray, ids: Sequence[str], path: Path) -> None:
    if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        raise UsageError(
            f"{path} has empty or non-finite predictions for: {some_of(ids[row] for row in bad.tolist())}."
        )


def class_numbers(labels: Sequence[Any], classes: Sequence[str], ids: Sequence[str], path: Path) -> list[int]:
    """Labels are the classes' names. Letter case counts only where two classes differ in nothing else."""
    spellings = Counter(name.casefold() for name in classes)
    known = {name.casefold(): number for number, name in enumerate(classes) if spellings[name.casefold()] == 1}
    known |= {name: number for number, name in enumerate(classes)}
    texts = [str(label).strip() for label in labels]
    numbers = [
        next((known[t] for t in (text, text.casefold(), text.removesuffix(".0")) if t in known), -1) for text in texts
    ]
    if wrong := [f"{name} has {text!r}" for name, text, n in zip(ids, texts, numbers, strict=True) if n < 0]:
        raise UsageError(f"{path}: these labels are none of the classes ({some_of(classes, 10)}): {some_of(wrong, 5)}.")
    return numbers


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_ARRAY_BYTES:
                raise ValueError(f"it holds more than {MOST_ARRAY_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as file:
            return {name.casefold(): np.asarray(file[name]) for name in file.files}
    except (OSError, ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        hint = " Save ids as np.array(ids, dtype=str)." * ("pickle" in str(error))
        raise UsageError(f"Cannot read {path} as NumPy arrays: {error}.{hint}") from None


def array_in(arrays: Mapping[str, np.ndarray], name: str, path: Path) -> np.ndarray:
    if name not in arrays:
        raise UsageError(f"{path} has no array called {name}, only {some_of(arrays) or 'none'}.")
    return arrays[name]


def ids_in(arrays: Mapping[str, np.ndarray], name: str, path: Path) -> list[str]:
    if (ids := array_in(arrays, name, path)).ndim != 1:
        raise UsageError(f"{path}: {name} should be a list, but has the shape {ids.shape}.")
    return [(each.decode(errors="replace") if isinstance(each, bytes) else str(each)).strip() for each in ids.tolist()]


def _from_cells(record: Record, field: str, columns: Sequence[str]) -> Any:
    if field in record.values:
        with suppress(ValueError):
            if (text := record.text(field)).startswith("["):  # as pandas writes a list
                return json.loads(text)
        return text or None
    names = columns or [name for name in record.values if name.rstrip("0123456789_") in ("", field, field[0])]
    if not names or not record.values.keys() >= set(names):
        raise record.error(f"there is no column {field}, nor {', '.join(columns) or f'{field}_0, {field}_1 and so on'}")
    names = names if columns else sorted(names, key=lambda name: int("0" + "".join(filter(str.isdigit, name))))
    return [record.text(name) or None for name in names]


def _number(value: Any) -> Any:
    """A spreadsheet in much of the world writes 0,5."""
    if isinstance(value, list):
        return [_number(each) for each in value] if any(isinstance(each, str) for each in value) else value
    return value.replace(",", ".") if isinstance(value, str) else value
