"""What a results table shows, whatever its format. There is one table for each protocol and backbone."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from mmbench.leaderboard.cells import Table, caveats, estimate, headline_metrics, method_label
from mmbench.leaderboard.rows import Row
from mmbench.leaderboard.side_tables import side_tables
from mmbench.leaderboard.statistics import FEW_CLUSTERS


def result_tables(rows: Sequence[Row]) -> list[Table]:
    """Each group's scores, and then whatever else its rows have."""
    tables = []
    for group in _groups(rows):
        tables.append(scores := _result_table(group))
        labelled = [(line[0], row) for line, row in zip(scores.body, group, strict=True)]
        if len({label for label, _ in labelled}) < len(labelled):
            labelled = [(" ".join(line[:3]), row) for line, row in zip(scores.body, group, strict=True)]
        tables += side_tables(dict(labelled))
    return tables


def diagnostic_tables(rows: Sequence[Row]) -> list[Table]:
    """A line for each diagnostic and a column for each method, averaged over seeds."""
    tables = []
    for group in _groups([row for row in rows if row["diagnostics"]]):
        names = dict.fromkeys(name for row in group for name in row["diagnostics"])
        body = [[name, *(_figure(row["diagnostics"].get(name)) for row in group)] for name in names]
        tables.append(Table("Diagnostics", ["", *map(method_label, group)], body, 1, []))
    return tables


def _groups(rows: Sequence[Row]) -> list[list[Row]]:
    groups = dict.fromkeys((row["protocol"], row["conditions"]["revision"]) for row in rows)
    # A row that used no backbone, such as a floor, belongs beside every backbone of its protocol.
    shared = {protocol for protocol, revision in groups if revision}
    return [
        [row for row in rows if row["protocol"] == protocol and row["conditions"]["revision"] in (revision, "")]
        for protocol, revision in groups
        if revision or protocol not in shared
    ]


def _result_table(rows: Sequence[Row]) -> Table:
    first = rows[0]
    metrics = headline_metrics(first)
    settings = [_settings(row) for row in rows]
    # A setting that is the same wherever it applies is said once, below the table.
    values: dict[str, set[str]] = defaultdict(set)
    for setting in settings:
        for name, value in setting.items():
            values[name].add(value)
    shared = {name: next(iter(seen)) for name, seen in values.items() if len(seen) == 1}
    words = [
        [
            " ".join(
                [method_label(row), *_pairs(row["changed"]), *_pairs({k: v for k, v in own.items() if k not in shared})]
            ),
            "+".join(row["conditions"]["modalities"]) or "-",
            row["conditions"]["tuning"],
        ]
        for row, own in zip(rows, settings, strict=True)
    ]
    repeats = Counter(map(tuple, words))
    body = []
    for row, (label, *conditions) in zip(rows, words, strict=True):
        if repeats[label, *conditions] > 1:
            label += f" entry={row['entry'][:8]}"
        seeds = "-" if row["deterministic"] else f"{len(row['seeds'])}{'*' * _has_one_seed(row)}"
        body.append([label, *conditions, seeds, *(estimate(name, row["metrics"][name]) for name in metrics)])
    marks = [mark for mark in ("synthetic", "partial") if first[mark]] + ["non-standard"] * bool(first["deviations"])
    backbone = max(row["conditions"]["backbone"] for row in rows)
    title = first["task"] + (f" with {backbone}" if backbone else "") + (f" ({', '.join(marks)})" if marks else "")
    header = ["method", "modalities", "tuning", "seeds", *metrics]
    return Table(title, header, body, 3, _footnotes(rows, shared))


def _footnotes(rows: Sequence[Row], shared: dict[str, str]) -> list[str]:
    first = rows[0]
    counts = ", ".join(f"{count:,} {name}" for name, count in first["counts"].items())
    notes = [
        "± spans the 95% interval, over seeds and test examples.",
        f"Protocol {first['protocol']}: {counts}.",
        f"Settings: {', '.join(_pairs(first['setting'] | (first['budget'] or {}) | shared))}.",
    ]
    if first["deviations"]:
        notes.append(f"Non-standard: {'; '.join(first['deviations'])}.")
    if first["clusters"] < FEW_CLUSTERS:
        notes.append(f"Independent test examples: {first['clusters']}. Fewer than {FEW_CLUSTERS} allow no verdict.")
    notes += caveats(rows)
    if any(map(_has_one_seed, rows)):
        notes.append("* Unranked: with one seed, the interval leaves out the variation between seeds.")
    return notes


def _has_one_seed(row: Row) -> bool:
    return not row["deterministic"] and len(row["seeds"]) == 1


def _settings(row: Row) -> dict[str, str]:
    conditions = row["conditions"]
    precision = "/".join(sorted({run["precision"] for run in row["runs"]}))
    encoders = {tower: encoder["backbone"] for tower, encoder in conditions["encoders"].items()}
    settings = conditions["preprocessing"] | encoders | {"precision": precision}
    return {name: _text(value) for name, value in settings.items()}


def _pairs(values: dict[str, Any]) -> list[str]:
    return [f"{name}={_text(value)}" for name, value in values.items()]


def _text(value: Any) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
