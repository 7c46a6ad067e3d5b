"""What all tables share: their shape, which metrics they show, and how a score is written."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmbench.leaderboard.records import Row

PART = "_by_"  # as in base_by_global: the score of one part of a method
_HEADLINE_ENDINGS = ("_r1", "_r5", "_r10", "top1", "top5", "top10", "_acc50")
_HEADLINES = ("base", "novel", "acc2_has0", "f1_non0", "acc7", "mae", "corr", "f1_weighted")
# These are not percentages, and neither are the scores derived from them.
_IN_UNITS = ("mae", "mse", "corr")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    body: list[list[str]]
    labels: int  # leading columns that hold words, not numbers
    footnotes: list[str]
    sentences: Sequence[str] = ()  # findings, which stand above the footnotes
    bold: frozenset[tuple[int, int]] = frozenset()  # by line and column
    # For a paper's table, in LaTeX and Markdown.
    spans: Sequence[tuple[str, int]] = ()  # headings above the header, each with its number of columns
    blocks: Mapping[int, str] = field(default_factory=dict)  # the title of the block that begins at a line
    markup: Mapping[int, Mapping[str, str]] = field(default_factory=dict)  # a line's first cell, in each format
    label: str = ""


def by_backbone(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The tables of one protocol, by revision. A row that used no backbone, such as a floor, is in each."""
    revisions = list(dict.fromkeys(filter(None, (row["conditions"]["revision"] for row in rows)))) or [""] * bool(rows)
    return {each: [row for row in rows if row["conditions"]["revision"] in (each, "")] for each in revisions}


def headline_metrics(row: Row) -> list[str]:
    def shown(name: str) -> bool:
        if "averaged" in row["setting"]:
            return True
        if name.startswith("accuracy_"):  # of one test set
            parts = (f"{PART}{part}" for part in row["parts"])
            return "robustness" not in row and not name.endswith(tuple(parts))
        return name in (row["main_metric"], *_HEADLINES) or name.endswith(_HEADLINE_ENDINGS)

    return list(filter(shown, row["metrics"]))


def method_label(row: Row) -> str:
    source, start = (row["conditions"].get(key) for key in ("checkpoint", "init"))
    marks = [row["tag"], source and f"{source['tuning']} on {source['task']}", start and f"from {start['task']}"]
    return row["method"] + (f" ({', '.join(filter(None, marks))})" if any(marks) else "")


def caveats(rows: Iterable[Row]) -> list[str]:
    by_method = {row["method"].partition(":")[0]: row["caveat"] for row in rows if row["caveat"]}
    return [f"{method}: {caveat}." for method, caveat in by_method.items()]


def format_score(metric: str, value: float | None, size: float | None = None) -> str:
    """Percentages have one decimal. Other scores have three, or as many as a small score of that `size` needs."""
    if value is None:
        return "undefined" if metric == "corr" else ""
    if not _in_units(metric):
        return f"{value:.1f}"
    size = abs(value if size is None else size)
    return f"{value:.2e}" if metric != "corr" and (0 < size < 0.01 or size >= 1e5) else f"{value:.3f}"


def format_difference(metric: str, value: float, size: float) -> str:
    """With its sign, and with a second decimal where one would hide a difference of that `size`."""
    text = f"{value:.2f}" if not _in_units(metric) and 0 < abs(size) < 0.1 else format_score(metric, value, size)
    return text.lstrip("-") if float(text) == 0 else f"{'+' * (value > 0)}{text}"


def format_p(p: float | None) -> str:
    return "-" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def as_text(value: Any) -> str:
    """An option's value as `--set` takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def same_value(first: Any, second: Any) -> bool:
    """Whether two values of an option are one, however each is written."""
    texts = as_text(first), as_text(second)
    try:
        return float(texts[0]) == float(texts[1])
    except ValueError:
        return set(re.split("[+,]", texts[0])) == set(re.split("[+,]", texts[1]))


def _in_units(metric: str) -> bool:
    return metric.partition("_")[0] in _IN_UNITS


def estimate(name: str, metric: dict[str, Any] | None) -> str:
    if metric is None:
        return ""
    mean, (low, high) = metric["mean"], metric["ci"]
    margin = "" if low is None else f" ±{format_score(name, max(high - mean, mean - low), mean)}"
    return format_score(name, mean) + margin
