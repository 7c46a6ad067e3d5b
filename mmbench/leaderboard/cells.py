"""What all tables share: their shape, which metrics they show, and how a score is written."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mmbench.leaderboard.rows import Row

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


def headline_metrics(row: Row) -> list[str]:
    def shown(name: str) -> bool:
        if name.startswith("accuracy_"):  # of one test set
            parts = (f"{PART}{part}" for part in row["parts"])
            return "robustness" not in row and not name.endswith(tuple(parts))
        return name in (row["main_metric"], *_HEADLINES) or name.endswith(_HEADLINE_ENDINGS)

    return list(filter(shown, row["metrics"]))


def method_label(row: Row) -> str:
    source = row["conditions"].get("checkpoint")
    marks = [row["tag"], source and f"{source['tuning']} on {source['task']}"]
    return row["method"] + (f" ({', '.join(filter(None, marks))})" if any(marks) else "")


def caveats(rows: Iterable[Row]) -> list[str]:
    by_method = {row["method"].partition(":")[0]: row["caveat"] for row in rows}
    return [f"{method}: {caveat}." for method, caveat in by_method.items() if caveat]


def format_score(metric: str, value: float | None, size: float | None = None) -> str:
    """Percentages have one decimal. Other scores have three, or as many as a small score of that `size` needs."""
    if value is None:
        return "undefined" if metric == "corr" else ""
    if metric not in _IN_UNITS:
        return f"{value:.1f}"
    size = abs(value if size is None else size)
    return f"{value:.2e}" if metric != "corr" and (0 < size < 0.01 or size >= 1e5) else f"{value:.3f}"


def estimate(name: str, metric: dict[str, Any]) -> str:
    mean, (low, high) = metric["mean"], metric["ci"]
    margin = "" if low is None else f" ±{format_score(name, max(high - mean, mean - low), mean)}"
    return format_score(name, mean) + margin
