"""One protocol's rows, with what each owes to the others: ranks, gains over controls, and effective robustness."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from mmbench.leaderboard.cells import by_backbone
from mmbench.leaderboard.differences import Difference, shared_ranks
from mmbench.leaderboard.memory import Memory
from mmbench.leaderboard.records import Entry, Listed, Protocol, Row, Run
from mmbench.leaderboard.robustness import REFERENCE, reference_for, summarise_robustness
from mmbench.leaderboard.rows import described, measure, sample_of
from mmbench.leaderboard.statistics import FEW_CLUSTERS, Sample
from mmbench.leaderboard.store import Store
from mmbench.leaderboard.verdicts import verdicts
from mmbench.storage.hashing import digest

Seeds = Sequence[int] | None  # None for all that are stored


class Board:
    def __init__(
        self,
        protocol: Protocol,
        listed: Sequence[Listed],
        runs_of: Callable[[Entry], Sequence[Run]],
        store: Store | None = None,
    ) -> None:
        """`listed` is oldest first."""
        self.protocol, self.listed, self._store = protocol, listed, store
        self._runs_of = runs_of
        self._by_key = {each.entry.key: each for each in listed}
        self._references = [each.entry for each in listed if each.entry.method == REFERENCE]
        self._arms: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in (each.entry for each in listed if ":" in each.entry.method):
            self._arms[entry.method.partition(":")[0], _training(entry)].append(entry)
        self._loaded = functools.lru_cache(maxsize=16)(lambda key: self._runs_of(self._by_key[key].entry))

    @classmethod
    def stored(cls, store: Store, protocol: Protocol, superseded: bool = False) -> Board:
        return cls(protocol, store.listed(protocol, superseded), store.runs, store)

    @classmethod
    def of_runs(cls, protocol: Protocol, results: Sequence[tuple[Entry, Sequence[Run]]]) -> Board:
        """For results that no database holds."""
        runs = {entry.key: own for entry, own in results}
        return cls(protocol, [Listed(entry, "", "") for entry, _ in results], lambda entry: runs[entry.key])

    @functools.cached_property
    def current(self) -> set[str]:
        """The keys of the entries that no newer code has run again."""
        return set({each.entry.setup: each.entry.key for each in self.listed}.values())

    def rows(self, with_runs: bool = False) -> list[Row]:
        """Every entry's, best first. Superseded entries have no rank."""
        rows = [self._row(each.entry, None, with_runs) for each in self.listed]
        self._rank("all", rows, dict.fromkeys(self.current))
        return sorted(rows, key=_best_first)

    def rows_of(self, asked: Sequence[tuple[Entry, Sequence[int]]]) -> list[Row]:
        """Those of these entries and seeds, ranked among themselves."""
        assert self._store is not None
        seeds = {entry.key: None if self._store.seeds(entry) == set(own) else list(own) for entry, own in asked}
        rows = [self._row(entry, seeds[entry.key], with_runs=True) for entry, _ in asked]
        self._rank("asked", rows, seeds)
        return rows

    def runs(self, entry: Entry, seeds: Seeds = None) -> list[Run]:
        return [run for run in self._loaded(entry.key) if seeds is None or run.seed in seeds]

    def sample(self, entry: Entry, metric: str, seeds: Seeds = None) -> Sample:
        return sample_of(self.protocol, entry, self.runs(entry, seeds), metric)

    @functools.cached_property
    def _memory(self) -> Memory:
        return Memory(self._store, self.protocol.key)

    def _kept(self, what: str, entries: Sequence[Entry], seeds: Seeds, compute: Callable[[], Any]) -> Any:
        stamps = [(entry.key, self._by_key[entry.key].stamp) for entry in entries]
        return self._memory.get(f"{what}/{entries[0].key}{'/some' * (seeds is not None)}", [stamps, seeds], compute)

    def _row(self, entry: Entry, seeds: Seeds, with_runs: bool) -> Row:
        measured = self._kept("row", [entry], seeds, lambda: measure(self.protocol, entry, self.runs(entry, seeds)))
        listed = self._by_key[entry.key]
        row: Row = described(self.protocol, entry, measured) | {"tags": list(listed.tags), "created": listed.created}
        if any(name.startswith("relative_robustness") for name in row["metrics"]):
            row |= self._robustness(entry, seeds, row)
        if arms := self._arms_of(entry):
            row |= self._kept("gains", [entry, *arms], seeds, lambda: self._gains(entry, arms, seeds))
        if with_runs:
            found = self._store.details(entry) if self._store else {run.seed: run.details for run in self.runs(entry)}
            row["runs"] = [{"seed": seed, **_without(found[seed], "predictions")} for seed in row["seeds"]]
        return row

    def _robustness(self, entry: Entry, seeds: Seeds, row: Row) -> Row:
        reference = reference_for(entry, self._references)

        def compute() -> Row:
            runs = self.runs(entry, seeds)
            # Late fusion is its own reference, whichever of its seeds are shown.
            beside = [] if reference is None else runs if reference.key == entry.key else self.runs(reference)
            return {"robustness": summarise_robustness(runs, beside, row["metrics"])}

        return self._kept("robustness", [entry, *filter(None, [reference])], seeds, compute)

    def _arms_of(self, entry: Entry) -> list[Entry]:
        """The newest entry of each control that ran with the same code and settings."""
        if not self._arms:
            return []
        candidates = self._arms.get((entry.method, _training(entry)), ())
        return list({arm.method: arm for arm in candidates if _alike(arm.conditions, entry.conditions)}.values())

    def _gains(self, entry: Entry, arms: Sequence[Entry], seeds: Seeds) -> Row:
        first, main = self.runs(entry, seeds)[0], self.protocol.main_metric
        order = [first.details.get("control"), *first.details.get("other_controls", ())]
        arms = sorted(arms, key=lambda arm: order.index(arm.method) if arm.method in order else len(order))
        ours = {name: self.sample(entry, name, seeds) for name in first.scores}
        differences = {
            arm.method: {
                name: Difference(sample, self.sample(arm, name))
                for name, sample in ours.items()
                if name in self.runs(arm)[0].scores
            }
            for arm in arms
        }
        found = verdicts(entry.method, main, {arm: own[main] for arm, own in differences.items()})
        gains = [
            {"over": arm, **verdict, "metrics": {name: each.summary() for name, each in own.items()}}
            for (arm, own), verdict in zip(differences.items(), found, strict=True)
        ]
        row: Row = {"gain": gains.pop(0)} if gains[0]["over"] == order[0] else {}
        return row | ({"other_gains": gains} if gains else {})

    def _rank(self, scope: str, rows: Sequence[Row], seeds: Mapping[str, Seeds]) -> None:
        for row in rows:
            row["ranks"] = {}
        for revision, group in by_backbone(rows).items():
            ranked = [row for row in group if row["ranked"] and row["clusters"] >= FEW_CLUSTERS]
            keys = sorted(row["entry"] for row in ranked if row["entry"] in seeds)
            stamps = [(key, self._by_key[key].stamp, seeds[key]) for key in keys]
            compute = functools.partial(self._ranks, keys, seeds, group[0]["higher_is_better"])
            ranks = self._memory.get(f"ranks/{scope}/{revision}", stamps, compute)
            for row in group:
                row["ranks"][revision] = ranks.get(row["entry"])
        for row in rows:
            row["rank"] = next(iter(row["ranks"].values()))
        self._memory.save()

    def _ranks(self, keys: Collection[str], seeds: Mapping[str, Seeds], higher: bool) -> dict[str, int]:
        samples = [self.sample(self._by_key[key].entry, self.protocol.main_metric, seeds[key]) for key in keys]
        return dict(zip(keys, shared_ranks(samples, higher), strict=True))


def _training(entry: Entry) -> str:
    return digest(entry.source_hash, entry.engine_version, entry.changed)


def _alike(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """An arm may re-rank, and may need inputs that its method does not. All that both have must be equal."""
    plain = ("revision", "precision", "tuning", "modalities", "checkpoint")
    starts = [conditions.get("init", {}).get("protocol") for conditions in (first, second)]
    return (
        starts[0] == starts[1]
        and all(first.get(key) == second.get(key) for key in plain)
        and all(
            second[key].get(name, value) == value
            for key in ("preprocessing", "encoders")
            for name, value in first[key].items()
        )
    )


def _without(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key != name}


def _best_first(row: Row) -> tuple[bool, float]:
    score = row["metrics"][row["main_metric"]]["mean"] or 0
    return not row["ranked"], -score if row["higher_is_better"] else score
