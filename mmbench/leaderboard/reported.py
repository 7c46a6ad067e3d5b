"""Figures from papers. They are shown apart, with their source and caveat, and never ranked or tested against."""

import functools
import math
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

from mmbench.leaderboard.cells import Table, estimate, headline_metrics
from mmbench.leaderboard.records import Row


@functools.cache
def reported_rows() -> list[Row]:
    paths = sorted(files("mmbench.leaderboard").joinpath("published").iterdir(), key=lambda path: path.name)
    pages = [tomllib.loads(path.read_text(encoding="utf-8")) for path in paths]
    return [row for page in pages for table in page["tables"] for row in _rows(page, table)]


def _rows(page: Mapping[str, Any], table: Mapping[str, Any]) -> Iterator[Row]:
    """A line holds a method, its setting, and a figure for each column: a task and metric. NaN is none."""
    for method, setting, *figures in table["lines"]:
        by_task: dict[str, Row] = defaultdict(dict)
        for column, figure in zip(table["columns"], figures, strict=True):
            task, metric = column.split()
            if not math.isnan(figure):
                by_task[task][metric] = {"mean": figure, "std": None, "ci": [None, None], "values": []}
        for task, metrics in by_task.items():
            yield {
                "method": method,
                "task": task,
                "protocol": "reported",
                "seeds": [],
                "n": None,
                "metrics": metrics,
                "family": page["family"],
                "reported": True,
                "source": table["source"],
                "caveat": table["caveat"],
                "stands_for": page["names"].get(method),
                "standard": False,
                "ranked": False,
                "rank": None,
                "conditions": {"backbone": "", "modalities": [], "tuning": setting, "preprocessing": {}},
                "changed": {},
            }


def reported_tables(rows: Sequence[Row]) -> list[Table]:
    """One for each task. A letter leads from each line to its source."""
    by_task: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_task[row["task"]].append(row)
    tables = []
    for task, own in by_task.items():
        metrics = list(dict.fromkeys(name for row in own for name in row["metrics"]))
        origins = list(dict.fromkeys(origin_of(row) for row in own))
        body = [
            [row["method"], row["conditions"]["tuning"], chr(ord("a") + origins.index(origin_of(row)))]
            + [str(row["metrics"][name]["mean"]) if name in row["metrics"] else "" for name in metrics]
            for row in own
        ]
        notes = ["Quoted, not measured here, and neither ranked nor tested against."]
        notes += [f"({chr(ord('a') + index)}) {origin}" for index, origin in enumerate(origins)]
        tables.append(Table(f"{task} as reported", ["method", "setting", "source", *metrics], body, 3, notes))
    return tables


def recipe_tables(rows: Mapping[str, Row]) -> Iterator[Table]:
    """Our score beside the paper's, for each row that ran with its paper's recipe."""
    for label, row in rows.items():
        if recipe := row.get("recipe"):
            quoted = reported_tables(recipe["reported"])
            table = quoted[0] if quoted else Table("", ["method", "setting", "source", row["main_metric"]], [], 3, [])
            shown = [name for name in headline_metrics(row)[:2] if not set(table.header) & set(row["metrics"])]
            header = [*table.header, *shown]
            ours = [label, "+".join(row["conditions"]["modalities"]), "here"]
            ours += [estimate(name, row["metrics"].get(name)) for name in header[3:]]
            body = [ours, *(line + [""] * len(shown) for line in table.body)]
            notes = table.footnotes or [f"No figure is reported for {row['method']} on {row['task']}."]
            departures = [f"Departure: {each}." for each in recipe["departures"]]
            yield Table("Beside the paper", header, body, 3, notes, departures)


def origin_of(row: Row) -> str:
    return f"{row['source']}. {row['caveat']}"
