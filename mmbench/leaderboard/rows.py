"""Leaderboard rows: the plain dictionaries that `--json` prints and `mmbench.evaluate` returns."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from mmbench.leaderboard.records import Entry, Protocol, Run
from mmbench.leaderboard.robustness import reference_for, summarise_robustness
from mmbench.leaderboard.statistics import summarise, summarise_difference
from mmbench.leaderboard.store import Store
from mmbench.leaderboard.suites import SUITE, suite_results
from mmbench.storage.hashing import digest

Row = dict[str, Any]


def make_row(store: Store, protocol: Protocol, entry: Entry, seeds: Collection[int] | None = None) -> Row:
    """The row of an entry's stored runs, or of those with these seeds, with what it owes to other entries."""
    runs = [run for run in store.runs(entry) if seeds is None or run.seed in seeds]
    row = _row(protocol, entry, runs)
    if "robustness" in runs[0].details:
        reference = reference_for(entry, store.entries(protocol))
        # Late fusion is its own reference, whichever of its seeds are shown.
        beside = [] if reference is None else runs if reference.key == entry.key else store.runs(reference)
        row["robustness"] = summarise_robustness(runs, beside, row["metrics"])
    if "inference_seconds" in runs[0].details:
        row["cost"] = _cost(runs)
    if "control" in runs[0].details and (gain := _gain(store, protocol, entry, runs, runs[0].details["control"])):
        row["gain"] = gain
    others = (_gain(store, protocol, entry, runs, name) for name in runs[0].details.get("other_controls", ()))
    if gains := [gain for gain in others if gain]:
        row["other_gains"] = gains
    if "recall_by_kind" in runs[0].details:
        tables = [run.details["recall_by_kind"] for run in runs]
        row["recall_by_kind"] = {
            part: {kind: fmean(table[part][kind] for table in tables) for kind in own}
            for part, own in tables[0].items()
        }
    return row


def _row(protocol: Protocol, entry: Entry, runs: Sequence[Run]) -> Row:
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
    return {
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
        "setting": protocol.identity.get("setting", {}),
        "deterministic": entry.deterministic,
        # One seed of a random method says nothing of how much another would differ.
        "ranked": (entry.deterministic or len(runs) > 1) and metrics[protocol.main_metric]["mean"] is not None,
        "conditions": dict(entry.conditions),
        "options": dict(entry.options),
        "changed": dict(entry.changed),
        "diagnostics": {name: fmean(run.diagnostics[name] for run in runs) for name in shared_diagnostics},
        **{key: runs[0].details.get(key, blank) for key, blank in (("tag", ""), ("caveat", ""), ("parts", []))},
        "entry": entry.key,
        "source_hash": entry.source_hash,
        "runs": [{"seed": run.seed, **{k: v for k, v in run.details.items() if k != "predictions"}} for run in runs],
    }


def _gain(store: Store, protocol: Protocol, entry: Entry, runs: Sequence[Run], name: str) -> dict[str, Any] | None:
    """The method minus a control, paired by seed and example, if that has run alike."""
    control = replace(entry, method=name, options={})
    stored = next((other for other in store.entries(protocol) if replace(other, options={}) == control), None)
    theirs = {run.seed: run for run in store.runs(stored)} if stored else {}
    if not (paired := [(run, theirs[run.seed]) for run in runs if run.seed in theirs]):
        return None
    metrics = {
        name: summarise_difference(
            scores.reducer,
            np.stack([ours.scores[name].values for ours, _ in paired]),
            np.stack([other.scores[name].values for _, other in paired]),
            protocol.examples[scores.examples].clusters,
        )
        for name, scores in runs[0].scores.items()
        if name in paired[0][1].scores and scores.reducer != "median"
    }
    return {"over": control.method, "seeds": [run.seed for run, _ in paired], "metrics": metrics}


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
    members = []
    for protocol in store.protocols(None if task == SUITE else task):
        entries = store.entries(protocol)
        if not superseded:
            entries = list({digest(entry.method, entry.conditions, entry.changed): entry for entry in entries}.values())
        members += [(protocol, entry) for entry in entries]
    rows = [make_row(store, *member) for member in members if task != SUITE]
    rows += [_row(*result) for result in suite_results(store, members)]
    places = {key: place for place, key in enumerate(dict.fromkeys(row["protocol"] for row in rows))}
    return sorted(rows, key=lambda row: (places[row["protocol"]], _best_first(row)))


def _best_first(row: Row) -> tuple[bool, float]:
    score = row["metrics"][row["main_metric"]]["mean"] or 0
    return not row["ranked"], -score if row["higher_is_better"] else score
