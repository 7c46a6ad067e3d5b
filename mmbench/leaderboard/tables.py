"""What a results table shows, whatever its format. There is one table for each protocol and backbone."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmbench.leaderboard.robustness import REFERENCE, TOGETHER
from mmbench.leaderboard.rows import Row

_HEADLINE_ENDINGS = ("_r1", "_r5", "_r10", "top1", "top5", "top10")
_HEADLINES = ("acc2_has0", "f1_non0", "acc7", "mae", "corr", "f1_weighted")
# These are not percentages, and neither are the scores derived from them.
_IN_UNITS = ("mae", "mse", "corr")
_FEWEST_CLUSTERS = 10


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    body: list[list[str]]
    labels: int  # leading columns that hold words, not numbers
    footnotes: list[str]


def result_tables(rows: Sequence[Row]) -> list[Table]:
    """Each group's scores, then its robustness and cost if its family measures them."""
    tables = []
    for group in _groups(rows):
        tables.append(scores := _result_table(group))
        labelled = [(line[0], row) for line, row in zip(scores.body, group, strict=True)]
        if len({label for label, _ in labelled}) < len(labelled):
            labelled = [(" ".join(line[:3]), row) for line, row in zip(scores.body, group, strict=True)]
        for key, make in (("robustness", _robustness_table), ("cost", _cost_table)):
            if measured := {label: row for label, row in labelled if key in row}:
                tables.append(make(measured))
    return tables


def format_score(metric: str, value: float | None, size: float | None = None) -> str:
    """Percentages have one decimal. Other scores have three, or as many as a small score of that `size` needs."""
    if value is None:
        return "undefined"
    if metric not in _IN_UNITS:
        return f"{value:.1f}"
    size = abs(value if size is None else size)
    return f"{value:.2e}" if metric != "corr" and (0 < size < 0.01 or size >= 1e5) else f"{value:.3f}"


def diagnostic_tables(rows: Sequence[Row]) -> list[Table]:
    """A line for each diagnostic and a column for each method, averaged over seeds."""
    tables = []
    for group in _groups(rows):
        names = dict.fromkeys(name for row in group for name in row["diagnostics"])
        body = [[name, *(_figure(row["diagnostics"].get(name)) for row in group)] for name in names]
        if body:
            tables.append(Table("Diagnostics", ["", *(row["method"] for row in group)], body, 1, []))
    return tables


def _groups(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["protocol"], row["conditions"]["revision"]].append(row)
    return list(groups.values())


def _result_table(rows: Sequence[Row]) -> Table:
    first = rows[0]
    headlines = (first["main_metric"], *_HEADLINES)
    metrics = [name for name in first["metrics"] if name in headlines or name.endswith(_HEADLINE_ENDINGS)]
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
                [row["method"], *_pairs(row["changed"]), *_pairs({k: v for k, v in own.items() if k not in shared})]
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
        seeds = "-" if row["deterministic"] else f"{len(row['seeds'])}{'' if row['ranked'] else '*'}"
        body.append([label, *conditions, seeds, *(_estimate(name, row["metrics"][name]) for name in metrics)])
    marks = [mark for mark in ("synthetic", "partial") if first[mark]] + ["non-standard"] * bool(first["deviations"])
    backbone = first["conditions"]["backbone"]
    title = first["task"] + (f" with {backbone}" if backbone else "") + (f" ({', '.join(marks)})" if marks else "")
    header = ["method", "modalities", "tuning", "seeds", *metrics]
    return Table(title, header, body, 3, _footnotes(rows, shared))


def _robustness_table(rows: dict[str, Row]) -> Table:
    main = next(iter(rows.values()))["main_metric"]
    removed = list(dict.fromkeys(name for row in rows.values() for name in row["robustness"]["without"]))
    body = []
    for label, row in rows.items():
        metrics, effective = row["metrics"], row["robustness"]["effective"][TOGETHER]
        relative = _estimate(main, metrics[f"relative_robustness_{TOGETHER}"])
        without = [_estimate(main, metrics[key]) if (key := f"{main}_without_{m}") in metrics else "" for m in removed]
        body.append([label, relative, "-" if effective is None else format_score(main, effective), *without])
    notes = [
        "With noise from 0 to 0.9 in all modalities: relative is the area under the curve, and effective how much "
        f"less it falls than {REFERENCE}'s. For both, higher is better."
    ]
    if any(line[2] == "-" for line in body):
        notes.append(f"- Run {REFERENCE} with the same settings to get effective robustness.")
    kinds = {name: kind for row in rows.values() for name, kind in row["robustness"]["noise"].items()}
    if kinds.get("text", "typos") != "typos":
        notes.append("Text is given as features here, so it gets feature noise and not typos.")
    header = ["method", "relative", "effective", *(f"without {name}" for name in removed)]
    return Table(f"Robustness of {main}", header, body, 1, notes)


def _cost_table(rows: dict[str, Row]) -> Table:
    columns = {
        "parameters": "{parameters:,.0f}",
        "epochs": "{epochs:.0f}",
        "training": "{training_seconds:,.1f} s",
        "inference": "{inference_seconds:,.3f} s",
        "activations": "{activation_mb:,.1f} MB",
        "peak memory": "{peak_mb:,.0f} MB",
    }
    body = []
    for label, row in rows.items():
        cost = row["cost"]
        sizes = {"activation_mb": cost["activation_bytes"] / 1e6, "peak_mb": cost["peak_memory_bytes"] / 1e6}
        body.append([label, *(form.format(**cost, **sizes) for form in columns.values())])
    machines = {
        "{device}, {cpu}, threads={threads}, processes={processes}".format(**run["hardware"])
        for row in rows.values()
        for run in row["runs"]
    }
    notes = [
        "Means over seeds. Inference is one pass over the test split, and activations are what a training step keeps "
        "for its gradient. Peak memory is the GPU's, or else the whole process's, with what earlier runs left in it.",
        f"Hardware: {'; '.join(sorted(machines))}.",
    ]
    return Table("Cost", ["method", *columns], body, 1, notes)


def _footnotes(rows: Sequence[Row], shared: dict[str, str]) -> list[str]:
    first = rows[0]
    counts = ", ".join(f"{count:,} {name}" for name, count in first["counts"].items())
    notes = [
        "± spans the 95% interval, over seeds and test examples.",
        f"Protocol {first['protocol']}: {counts}.",
        f"Settings: {', '.join(_pairs((first['budget'] or {}) | shared))}.",
    ]
    if first["deviations"]:
        notes.append(f"Non-standard: {'; '.join(first['deviations'])}.")
    if first["clusters"] < _FEWEST_CLUSTERS:
        notes.append(f"Independent test examples: {first['clusters']}. Fewer than {_FEWEST_CLUSTERS} allow no verdict.")
    caveats = {row["method"].partition(":")[0]: row["runs"][0].get("caveat") for row in rows}
    notes += [f"{method}: {caveat}." for method, caveat in caveats.items() if caveat]
    if not all(row["ranked"] for row in rows):
        notes.append("* Unranked: with one seed, the interval leaves out the variation between seeds.")
    return notes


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


def _estimate(name: str, metric: dict[str, Any]) -> str:
    mean, (low, high) = metric["mean"], metric["ci"]
    margin = "" if low is None else f" ±{format_score(name, max(high - mean, mean - low), mean)}"
    return format_score(name, mean) + margin


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
