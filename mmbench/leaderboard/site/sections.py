"""What the page shows of one protocol and backbone."""

from collections.abc import Iterator
from functools import cached_property
from statistics import fmean
from typing import Any

from mmbench.leaderboard.cells import Table, estimate
from mmbench.leaderboard.plots import Plot, plots_of
from mmbench.leaderboard.records import Row
from mmbench.leaderboard.reproduce import command_of
from mmbench.leaderboard.side_tables import gain_tables, side_tables
from mmbench.leaderboard.tables import Group
from mmbench.storage.hashing import digest

FAMILIES = {
    "retrieval": ("Retrieval", "Find a video, a sound or a picture by its text, and the reverse."),
    "grounding": ("Grounding", "Box the object that an expression means."),
    "base-to-novel": ("Few-shot classification", "Learn from a few pictures, then meet new classes or domains."),
    "fusion": ("Fusion", "Predict from several modalities at once, also under noise."),
}


class Section:
    def __init__(self, group: Group) -> None:
        self.group, self.first, self.rows = group, group.rows[0], group.labelled
        self.metric = self.first["main_metric"]
        self.id = f"t-{digest(self.first['protocol'], group.revision)[:10]}"
        self.scores = group.scores()

    @cached_property
    def leaders(self) -> list[tuple[str, str]]:
        """The label and score of each row in first place."""
        ranked = zip(self.rows.items(), self.group.ranks, strict=True)
        return [
            (label, estimate(self.metric, row["metrics"][self.metric]))
            for (label, row), rank in ranked
            if rank in ("1", "1=")
        ]

    @property
    def gains(self) -> list[tuple[str, Row]]:
        return [(label, row["gain"]) for label, row in self.rows.items() if "gain" in row]

    @property
    def gain_tables(self) -> list[Table]:
        return list(gain_tables(self.rows))

    @property
    def side_tables(self) -> list[Table]:
        return list(side_tables(self.rows))

    def plots(self, *kinds: str) -> list[Plot]:
        return [plot for kind in kinds for plot in plots_of(kind, self.rows, self.metric)]

    def lines(self) -> Iterator[dict[str, Any]]:
        """Each line of the scores, with the values that it sorts by and all that is known of its row."""
        for cells, row in zip(self.scores.body, self.rows.values(), strict=True):
            means = [row["metrics"].get(name, {}).get("mean") for name in self.scores.header[5:]]
            keys = [row["ranks"].get(self.group.revision), *cells[1:4], len(row["seeds"]), *means]
            yield {
                "cells": list(zip(cells, keys, strict=True)),
                "row": row,
                "command": command_of(row),
                "facts": _facts(row),
                "metrics": {name: estimate(name, metric) for name, metric in row["metrics"].items()},
            }


def _facts(row: Row) -> dict[str, dict[str, Any]]:
    runs, conditions = row["runs"], row["conditions"]
    request, seconds = runs[0].get("request", {}), [(run.get("training") or {}).get("seconds") for run in runs]
    provenance = {
        "entry": row["entry"],
        "tags": row["tags"],
        "backbone": conditions["backbone"],
        "revision": conditions["revision"],
        "code": row["source_hash"],
        "commit": sorted(
            {each["commit"] + " with changes" * each["dirty"] for run in runs if (each := run.get("git"))}
        ),
        "seeds": [] if row["deterministic"] else row["seeds"],
        "finished": max(run.get("finished", "") for run in runs),
        "hardware": "; ".join(row["machines"]),
        "precision": row["precisions"],
        "trained parameters": f"{runs[0]['parameters']:,}" if runs[0].get("parameters") else "",
        "training": f"{fmean(seconds):,.1f} s a seed" if all(seconds) else "",
        **runs[0].get("packages", {}),
    }
    facts = {
        "Method options": row["options"],
        "Task options": request.get("task_options") or conditions["preprocessing"] | (row["budget"] or {}),
        "Provenance": {name: value for name, value in provenance.items() if value},
        "Diagnostics": {name: f"{value:.4g}" for name, value in row["diagnostics"].items()},
    }
    return {title: own for title, own in facts.items() if own}
