"""What the page shows of one protocol and backbone."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePath
from typing import Any

from mmbench.leaderboard.cells import Table, estimate
from mmbench.leaderboard.facts import facts_of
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
        data = PurePath(self.first["data"]).name
        self.data = "" if data == self.first["task"] else data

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
                "facts": facts_of(row),
                "metrics": {name: estimate(name, metric) for name, metric in row["metrics"].items()},
            }
