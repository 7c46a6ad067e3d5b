"""A result file: one entry with its protocol and runs, as JSON. docs/results.md gives the format."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, ValidationError

from mmbench.errors import UsageError
from mmbench.leaderboard.consistency import check_scores
from mmbench.leaderboard.records import (
    Entry,
    Examples,
    Protocol,
    Reducer,
    Run,
    Scores,
    as_bytes,
    from_bytes,
    packed,
    timestamp,
    unpacked,
)
from mmbench.leaderboard.reducers import PAIRED, reduce_scores

FORMAT, VERSION = "mmbench-result", 1
MOST_BYTES = 256 << 20  # of a file, and of its packed ids
MOST_VALUES = 200_000_000  # of all its runs together

Name = Annotated[str, Field(min_length=1, max_length=500)]


@dataclass(frozen=True)
class Result:
    protocol: Protocol
    entry: Entry
    runs: Sequence[Run]
    created: str
    tags: Sequence[str] = ()


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _Protocol(_Part):
    key: str
    task: Name
    family: Name
    version: int = Field(ge=0, lt=1 << 31)
    identity: dict[str, JsonValue]
    main_metric: Name
    n: int = Field(ge=1, lt=1 << 40)
    counts: dict[str, int]
    synthetic: bool
    partial: bool
    deviations: list[str]
    items: str  # packed JSON of `_Items`


class _Examples(_Part):
    ids: list[str] = Field(min_length=1)
    clusters: list[Annotated[int, Field(ge=0, lt=1 << 62)]]


class _Items(_Part):
    examples: dict[str, _Examples]
    held_out: list[str]


class _Conditions(_Part):
    model_config = ConfigDict(extra="allow")

    backbone: str
    revision: str
    encoders: dict[str, dict[str, str]]
    tuning: str
    modalities: list[str]
    preprocessing: dict[str, JsonValue]


class _Entry(_Part):
    key: str
    created: AwareDatetime
    tags: list[Name]
    method: Name
    conditions: _Conditions
    options: dict[str, JsonValue]
    changed: dict[str, JsonValue]
    source_hash: str
    engine_version: int = Field(ge=0, lt=1 << 31)
    deterministic: bool


class _Metric(_Part):
    value: float | None
    reducer: Reducer
    examples: str
    per_example: str


class _Run(_Part):
    seed: int = Field(ge=0, lt=1 << 32)
    metrics: dict[Name, _Metric]
    diagnostics: dict[str, int | float]
    details: dict[str, JsonValue]


class _File(_Part):
    format: Literal["mmbench-result"]
    version: Literal[1]
    protocol: _Protocol
    entry: _Entry
    runs: list[_Run] = Field(min_length=1)


def encode(result: Result) -> bytes:
    """Each run has a line of its own, so that adding a seed is a small change."""
    protocol, entry = result.protocol, result.entry
    items = {"examples": {name: asdict(own) for name, own in protocol.examples.items()}, "held_out": protocol.held_out}
    about = {field.name: getattr(protocol, field.name) for field in fields(Protocol) if field.name not in items}
    head: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "protocol": {"key": protocol.key, **about, "items": packed(_compact(items).encode())},
        "entry": {"key": entry.key, "created": result.created, "tags": result.tags, **asdict(entry)},
    }
    del head["entry"]["protocol"]
    lines = [f'"{name}":{_compact(value)}' for name, value in head.items()]
    runs = ",\n".join(_compact(_encoded_run(run)) for run in result.runs)
    return ("{\n" + ",\n".join([*lines, f'"runs":[\n{runs}\n]']) + "\n}\n").encode()


def read_result(path: Path) -> Result:
    """Whatever can be worked out again from the rest of the file, is."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 20} MB")
        return _decode(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{path}: {'.'.join(map(str, problem['loc'])) or 'the file'}: {problem['msg']}.") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {error}.") from None


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _encoded_run(run: Run) -> dict[str, Any]:
    metrics = {
        name: {
            "value": reduce_scores(scores.reducer, scores.values),
            "reducer": scores.reducer,
            "examples": scores.examples,
            "per_example": packed(as_bytes(scores.values)),
        }
        for name, scores in run.scores.items()
    }
    return {"seed": run.seed, "metrics": metrics, "diagnostics": run.diagnostics, "details": run.details}


def _decode(text: str) -> Result:
    head = TypeAdapter(JsonValue).validate_json(text)
    if not isinstance(head, dict) or head.get("format") != FORMAT:
        raise ValueError("it is no result file. `mmbench export` writes those, and `mmbench score` takes predictions")
    if isinstance(version := head.get("version"), int) and version > VERSION:
        raise ValueError(f"a newer mmbench wrote it, in format {version}. Upgrade mmbench")
    file = _File.model_validate_json(text)
    items = _Items.model_validate_json(unpacked(file.protocol.items, MOST_BYTES))
    if any(len(own.ids) != len(own.clusters) for own in items.examples.values()):
        raise ValueError("its examples and their clusters differ in number")
    examples = {name: Examples(own.ids, own.clusters) for name, own in items.examples.items()}
    protocol = Protocol(
        **file.protocol.model_dump(exclude={"key", "items"}), examples=examples, held_out=items.held_out
    )
    # From the plain JSON, which keeps the order of the conditions.
    own: Any = head["entry"]
    entry = Entry(protocol.key, **{field.name: own[field.name] for field in fields(Entry)[1:]})
    for what, stated, found in (("protocol", file.protocol.key, protocol.key), ("entry", file.entry.key, entry.key)):
        if stated != found:
            raise ValueError(f"its {what} was changed after export: the key is {stated}, but the content gives {found}")
    if any(entry.options.get(name) != value for name, value in entry.changed.items()):
        raise ValueError("its changed options are not among its options")
    _check_runs(file.runs, protocol, entry)
    runs = [_decoded_run(run, protocol) for run in sorted(file.runs, key=lambda run: run.seed)]
    return Result(protocol, entry, runs, timestamp(file.entry.created), file.entry.tags)


def _check_runs(runs: Sequence[_Run], protocol: Protocol, entry: Entry) -> None:
    if len({run.seed for run in runs}) < len(runs):
        raise ValueError("it has a seed twice")
    if entry.deterministic and len(runs) > 1:
        raise ValueError("it has several runs of a method that is marked deterministic")
    kinds = [{name: (metric.reducer, metric.examples) for name, metric in run.metrics.items()} for run in runs]
    if any(own != kinds[0] for own in kinds) or protocol.main_metric not in kinds[0]:
        raise ValueError(f"its runs must all have the same metrics, and {protocol.main_metric} among them")
    if absent := {examples for _, examples in kinds[0].values()} - set(protocol.examples):
        raise ValueError(f"its protocol has no examples called {min(absent)}")
    if len(runs) * sum(len(protocol.examples[examples].ids) for _, examples in kinds[0].values()) > MOST_VALUES:
        raise ValueError(f"it has more than {MOST_VALUES:,} per-example scores")


def _decoded_run(run: _Run, protocol: Protocol) -> Run:
    scores = {}
    for name, metric in run.metrics.items():
        count, width = len(protocol.examples[metric.examples].ids), 1 + (metric.reducer in PAIRED)
        if len(content := unpacked(metric.per_example, 8 * count * width)) != 8 * count * width:
            raise ValueError(f"seed {run.seed}'s {name} does not have a score for each of the {count:,} examples")
        if np.isinf(values := from_bytes(content, width)).any():
            raise ValueError(f"seed {run.seed}'s {name} has infinite scores")
        scores[name] = Scores(metric.examples, metric.reducer, values)
        found = reduce_scores(metric.reducer, values)
        if (found is None) != (metric.value is None) or not math.isclose(found or 0, metric.value or 0, abs_tol=1e-9):
            raise ValueError(f"seed {run.seed}'s {name} is given as {metric.value}, but its examples give {found}")
    if fault := check_scores(scores):
        raise ValueError(f"in seed {run.seed}, {fault}")
    return Run(run.seed, scores, run.diagnostics, run.details)
