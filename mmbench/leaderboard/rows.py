"""Leaderboard rows: the plain dictionaries that `--json` prints and `mmbench.evaluate` returns."""

from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from mmbench.leaderboard.records import Entry, Protocol, Run
from mmbench.leaderboard.robustness import reference_for, summarise_robustness
from mmbench.leaderboard.statistics import summarise
from mmbench.leaderboard.store import Store
from mmbench.storage.hashing import digest

Row = dict[str, Any]


def make_row(store: Store, protocol: Protocol, entry: Entry, seeds: Collection[int] | None = None) -> Row:
    """The row of an entry's stored runs, or of those with these seeds."""
    runs = [run for run in store.runs(entry) if seeds is None or run.seed in seeds]
    metrics = {
        name: summarise(
            first.reducer,
            np.stack([run.scores[name].values for run in runs]),
            protocol.examples[first.examples].clusters,
            entry.deterministic,
        )
        for name, first in runs[0].scores.items()
    }
    shared_diagnostics = [name for name in runs[0].diagnostics if all(name in run.diagnostics for run in runs)]
    main = runs[0].scores[protocol.main_metric]
    row = {
        "method": entry.method,
        "task": protocol.task,
        "protocol": protocol.key,
        "seeds": [run.seed for run in runs],
        "n": protocol.n,
        "metrics": metrics,
        "main_metric": protocol.main_metric,
        "higher_is_better": main.reducer != "error",
        "clusters": len(set(protocol.examples[main.examples].clusters)),
        "standard": not (protocol.deviations or protocol.partial or protocol.synthetic),
        "partial": protocol.partial,
        "synthetic": protocol.synthetic,
        "deviations": list(protocol.deviations),
        "counts": dict(protocol.counts),
        "budget": protocol.identity.get("budget"),
        "deterministic": entry.deterministic,
        # One seed of a random method says nothing of how much another would differ.
        "ranked": entry.deterministic or len(runs) > 1,
        "conditions": dict(entry.conditions),
        "options": dict(entry.options),
        "changed": dict(entry.changed),
        "diagnostics": {name: fmean(run.diagnostics[name] for run in runs) for name in shared_diagnostics},
        "entry": entry.key,
        "source_hash": entry.source_hash,
        "runs": [{"seed": run.seed, **run.details} for run in runs],
    }
    if "robustness" in runs[0].details:
        reference = reference_for(entry, store.entries(protocol))
        # Late fusion is its own reference, whichever of its seeds are shown.
        beside = [] if reference is None else runs if reference.key == entry.key else store.runs(reference)
        row["robustness"] = summarise_robustness(runs, beside, metrics)
    if "inference_seconds" in runs[0].details:
        row["cost"] = _cost(runs)
    return row


def _cost(runs: Sequence[Run]) -> dict[str, float]:
    """Means over seeds."""

    def of(details: Any) -> dict[str, float]:
        training = details["training"]
        epochs, peaks = training.get("epoch_seconds"), [training["peak_memory_bytes"], details["peak_memory_bytes"]]
        return {
            "parameters": details["parameters"],
            "epochs": len(epochs or ()),
            "training_seconds": sum(epochs) if epochs else training["seconds"],
            "inference_seconds": details["inference_seconds"],
            "activation_bytes": training.get("activation_bytes", 0),
            "peak_memory_bytes": max(peak.get("device", peak["host"]) for peak in peaks),
        }

    costs = [of(run.details) for run in runs]
    return {name: fmean(cost[name] for cost in costs) for name in costs[0]}


def stored_rows(store: Store, task: str | None = None, superseded: bool = False) -> list[Row]:
    """Each protocol's rows, best first. Entries that newer code has run again are left out unless asked for."""
    rows = []
    for protocol in store.protocols(task):
        entries = store.entries(protocol)
        if not superseded:
            entries = list({digest(entry.method, entry.conditions, entry.changed): entry for entry in entries}.values())
        found = [make_row(store, protocol, entry) for entry in entries]
        rows += sorted(found, key=_best_first)
    return rows


def _best_first(row: Row) -> tuple[bool, float]:
    score = row["metrics"][row["main_metric"]]["mean"]
    return not row["ranked"], -score if row["higher_is_better"] else score
