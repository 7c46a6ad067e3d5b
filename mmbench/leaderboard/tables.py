"""What a results table shows, whatever its format. There is one table for each protocol and backbone."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mmbench.leaderboard.cells import Table, as_text, by_backbone, caveats, estimate, headline_metrics, method_label
from mmbench.leaderboard.records import Row
from mmbench.leaderboard.reported import recipe_tables, reported_tables
from mmbench.leaderboard.side_tables import gain_tables, side_tables
from mmbench.leaderboard.statistics import FEW_CLUSTERS


@dataclass(frozen=True)
class Group:
    """The rows of one protocol and backbone."""

    rows: Sequence[Row]
    revision: str

    @property
    def marks(self) -> list[str]:
        first = self.rows[0]
        marks = ["synthetic", "development" if first["development"] else "partial"]
        return [mark for mark in marks if first[mark]] + ["non-standard"] * bool(first["deviations"])

    @property
    def title(self) -> str:
        return self.name + (f" ({', '.join(self.marks)})" if self.marks else "")

    @property
    def name(self) -> str:
        backbone = max(row["conditions"]["backbone"] for row in self.rows)
        return self.rows[0]["task"] + (f" with {backbone}" if backbone else "")

    @cached_property
    def ranks(self) -> list[str]:
        """As they are shown. A rank that is shared ends with an equals sign."""
        ranks = [row["ranks"].get(self.revision) for row in self.rows]
        counts = Counter(ranks)
        return ["-" if rank is None else f"{rank}{'=' * (counts[rank] > 1)}" for rank in ranks]

    @cached_property
    def labelled(self) -> dict[str, Row]:
        """The rows by names that tell them apart."""
        for length in (1, 2, 3):
            if len(set(labels := [" ".join(words[:length]) for words in self._words])) == len(self.rows):
                break
        return dict(zip(labels, self.rows, strict=True))

    def scores(self, metrics: Sequence[str] = ()) -> Table:
        """With the headline metrics, unless some of `metrics` are here."""
        first = self.rows[0]
        chosen = [name for name in metrics if any(name in row["metrics"] for row in self.rows)]
        chosen = chosen or headline_metrics(max(self.rows, key=lambda row: len(row["metrics"])))
        body = []
        for row, rank, words in zip(self.rows, self.ranks, self._words, strict=True):
            seeds = "-" if row["deterministic"] else f"{len(row['seeds'])}{'*' * _has_one_seed(row)}"
            body.append([rank, *words, seeds, *(estimate(name, row["metrics"].get(name)) for name in chosen)])
        header = ["rank", "method", "modalities", "tuning", "seeds", *chosen]
        leaders = [line for line, rank in enumerate(self.ranks) if rank in ("1", "1=") and len(self.rows) > 1]
        bold = {(line, 5 + chosen.index(first["main_metric"])) for line in leaders if first["main_metric"] in chosen}
        return Table(self.title, header, body, 4, self._footnotes(), bold=frozenset(bold))

    @cached_property
    def _settings(self) -> tuple[list[dict[str, str]], dict[str, str]]:
        """Each row's own, and those that are the same wherever they apply, which are said once below the table."""
        settings = [_settings(row) for row in self.rows]
        values: dict[str, set[str]] = defaultdict(set)
        for setting in settings:
            for name, value in setting.items():
                values[name].add(value)
        shared = {name: next(iter(seen)) for name, seen in values.items() if len(seen) == 1}
        return [{name: value for name, value in own.items() if name not in shared} for own in settings], shared

    @cached_property
    def _words(self) -> list[tuple[str, str, str]]:
        words = [
            (
                " ".join([method_label(row), *_pairs(row["changed"]), *_pairs(own)]),
                "+".join(row["conditions"]["modalities"]) or "-",
                row["conditions"]["tuning"],
            )
            for row, own in zip(self.rows, self._settings[0], strict=True)
        ]
        repeats = Counter(words)
        return [
            (own[0] + f" entry={row['entry'][:8]}" * (repeats[own] > 1), own[1], own[2])
            for row, own in zip(self.rows, words, strict=True)
        ]

    def _footnotes(self) -> list[str]:
        first = self.rows[0]
        counts = ", ".join(f"{count:,} {name}" for name, count in first["counts"].items())
        notes = ["± spans the 95% interval, over seeds and test examples."]
        if any(rank != "-" for rank in self.ranks):
            notes.append(
                f"Ranks are by {first['main_metric']}. Rows that cannot be told from a rank's best share it (=), "
                "with Holm's correction."
            )
        notes.append(f"Protocol {first['protocol']}: {counts}.")
        if settings := _pairs(first["setting"] | (first["budget"] or {}) | self._settings[1]):
            notes.append(f"Settings: {', '.join(settings)}.")
        if first["deviations"]:
            notes.append(f"Non-standard: {'; '.join(first['deviations'])}.")
        if first["clusters"] < FEW_CLUSTERS:
            notes.append(f"Independent test examples: {first['clusters']}. Fewer than {FEW_CLUSTERS} allow no verdict.")
        notes += ["Unranked: a development run is cut short, or scored on validation data."] * first["development"]
        notes += caveats(self.rows)
        if any(map(_has_one_seed, self.rows)):
            notes.append("* Unranked: with one seed, the interval leaves out the variation between seeds.")
        return notes


def groups(rows: Sequence[Row]) -> list[Group]:
    by_protocol: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if not row["reported"]:
            by_protocol[row["protocol"]].append(row)
    return [Group(group, revision) for own in by_protocol.values() for revision, group in by_backbone(own).items()]


def result_tables(rows: Sequence[Row], metrics: Sequence[str] = (), scores_only: bool = False) -> list[Table]:
    """Each group's scores, and then whatever else its rows have. Figures from papers come last."""
    tables = []
    for group in groups(rows):
        tables.append(group.scores(metrics))
        if not scores_only:
            tables += [*gain_tables(group.labelled), *side_tables(group.labelled), *recipe_tables(group.labelled)]
    return tables + reported_tables([row for row in rows if row["reported"]])


def diagnostic_tables(rows: Sequence[Row]) -> list[Table]:
    """A line for each diagnostic and a column for each method, averaged over seeds."""
    tables = []
    for group in groups([row for row in rows if row["diagnostics"]]):
        names = dict.fromkeys(name for row in group.rows for name in row["diagnostics"])
        body = [[name, *(_figure(row["diagnostics"].get(name)) for row in group.rows)] for name in names]
        tables.append(Table("Diagnostics", ["", *map(method_label, group.rows)], body, 1, []))
    return tables


def _has_one_seed(row: Row) -> bool:
    return not row["deterministic"] and len(row["seeds"]) == 1


def _settings(row: Row) -> dict[str, str]:
    conditions = row["conditions"]
    encoders = {tower: encoder["backbone"] for tower, encoder in conditions["encoders"].items()}
    precision = {"precision": "/".join(row["precisions"])} if row["precisions"] else {}
    return {name: as_text(value) for name, value in (conditions["preprocessing"] | encoders | precision).items()}


def _pairs(values: dict[str, Any]) -> list[str]:
    return [f"{name}={as_text(value)}" for name, value in values.items()]


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
