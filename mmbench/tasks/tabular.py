"""Reads CSV, JSON and JSON Lines as people save them. Every record says where it came from."""

import csv
import io
import json
import tomllib
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from mmbench.errors import UsageError

MAX_BYTES = 2 << 30
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20  # how far down a header may be


@dataclass(frozen=True, slots=True)
class Record:
    """Keys are in lower case, with underscores for spaces."""

    values: dict[str, Any]
    path: Path
    place: str

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.path}, {self.place}: {problem}.")

    def first(self, keys: Sequence[str]) -> Any:
        """The value under the first of `keys` that has one, or None."""
        for key in keys:
            if (value := self.values.get(key)) is not None and value != "":
                return value
        return None

    def text(self, *keys: str) -> str:
        """Like `first`, as stripped text, which is empty if there is none."""
        return self._as_text(self.first(keys), keys[0])

    def required(self, *keys: str) -> str:
        if not (text := self.text(*keys)):
            raise self.error(f"there is no {' or '.join(keys)}")
        return text

    def texts(self, *keys: str) -> list[str]:
        """One piece of prose or a list of them, none of which may be empty."""
        value = self.first(keys)
        texts = [tidy(self._as_text(each, keys[0])) for each in (value if isinstance(value, list) else [value])]
        if not texts or not all(texts):
            raise self.error(f"a text is empty or absent (looked for {', '.join(keys)})")
        return texts

    def _as_text(self, value: Any, key: str) -> str:
        if isinstance(value, str):
            return value.strip()
        if isinstance(value, (dict, list)):
            raise self.error(f"{key} should be text, but is a {type(value).__name__}")
        # pandas writes an empty cell to JSON as NaN, the only value that differs from itself.
        return "" if value is None or value != value else str(value)


def tidy(prose: str) -> str:
    """One spelling for what reads the same: composed accents, and single plain spaces."""
    return unicodedata.normalize("NFC", " ".join(prose.split()))


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than {MAX_BYTES >> 30} GiB, the limit for an annotation file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def read_json(path: Path) -> Any:
    return _parse_json(read_text(path), path, 0)


def json_records(path: Path) -> list[Record]:
    """The objects of a JSON list, or of JSON Lines."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        return as_records(_parse_json(text, path, 0), path)
    lines = [(number, line) for number, line in enumerate(text.split("\n")) if line.strip()]
    return [_record(_parse_json(line, path, number), path, f"line {number + 1}") for number, line in lines]


def parse_record(text: str, path: Path, place: str) -> Record:
    """One JSON object that lies inside the file at `path`."""
    return _record(_parse_json(text, path / place, 0), path, place)


def as_records(objects: Any, path: Path, what: str = "entry") -> list[Record]:
    if not isinstance(objects, list):
        raise UsageError(f"{path} should hold a list of objects here, but has {type(objects).__name__}.")
    return [_record(value, path, f"{what} {number}") for number, value in enumerate(objects, 1)]


def csv_records(path: Path, required: Sequence[Collection[str]]) -> list[Record]:
    """The rows below the header, which is the first row that has one name from each set in `required`."""
    text = read_text(path)
    candidates = [
        (separator, line, header)
        for separator in _SEPARATORS
        for line, cells in islice(_rows(text, separator, path, strict=False), _TITLE_ROWS)
        for header in [[_key(cell) for cell in cells]]
        if all(set(header) & set(names) for names in required)
    ]
    if not candidates:
        wanted = " and ".join(f"({' or '.join(names)})" if len(names) > 1 else "".join(names) for names in required)
        raise UsageError(f"{path} has no header row with the column{'s' * (len(required) > 1)} {wanted}.")
    # A lone name may be a title, so a row with several is preferred.
    separator, line, header = min(candidates, key=lambda found: (sum(map(bool, found[2])) == 1, found[1]))
    below = (row for row in _rows(text, separator, path, strict=True) if row[0] > line)
    return _below_header(header, below, path, separator)


def headless_csv_records(path: Path, header: Sequence[str]) -> list[Record]:
    text = read_text(path)
    separator = max(_SEPARATORS, key=text[:4096].count)
    return _below_header(header, _rows(text, separator, path, strict=True), path, separator)


def _rows(text: str, separator: str, path: Path, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not blank, with their line numbers. Strictness keeps a stray quote from swallowing rows."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise UsageError(f"{path}, line {line}: {error}. A quote inside a cell must be doubled.") from None


def _below_header(
    header: Sequence[str], rows: Iterator[tuple[int, list[str]]], path: Path, separator: str
) -> list[Record]:
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise UsageError(f"{path} has the column {min(repeated)!r} twice.")
    width = max(index for index, name in enumerate(header) if name) + 1
    records = []
    for line, cells in rows:
        record = Record({name: cell for name, cell in zip(header, cells, strict=False) if name}, path, f"line {line}")
        if any(cell.strip() for cell in cells[width:]):
            raise record.error(
                f"there are more cells than the {width} columns; quote any text that holds {separator!r}"
            )
        if [_key(cell) for cell in cells[:width]] != list(header[:width]):  # joined files repeat their header
            records.append(record)
    return records


def _parse_json(text: str, path: Path, lines_before: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {lines_before + error.lineno}: not valid JSON ({error.msg}).") from None


def _record(value: Any, path: Path, place: str) -> Record:
    if not isinstance(value, dict):
        raise UsageError(f"{path}, {place}: expected an object, found {type(value).__name__}.")
    record = Record({_key(key): each for key, each in value.items()}, path, place)
    if len(record.values) < len(value):
        raise record.error("two keys differ only in letter case or spacing")
    return record


@lru_cache(maxsize=1024)
def _key(name: str) -> str:
    return "_".join(name.casefold().split())


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path} as TOML: {error}.") from error
