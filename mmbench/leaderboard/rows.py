"""Leaderboard rows: the plain dictionaries that `--json` prints and `mmbench.evaluate` returns."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from mmbench.leaderboard.records import Entry, Protocol, Run
from mmbench.leaderboard.statistics import summarise
from mmbench.leaderboard.store import Store
from mmbench.storage.hashing import digest

Row = dict[str, Any]


def make_row(protocol: Protocol, entry: Entry, runs: Sequence[Run]) -> Row:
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
    return {
        "method": entry.method,
        "task": protocol.task,
        "protocol": protocol.key,
        "seeds": [run.seed for run in runs],
        "n": protocol.n,
        "metrics": metrics,
        "main_metric": protocol.main_metric,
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


def stored_rows(store: Store, task: str | None = None, superseded: bool = False) -> list[Row]:
    """Each protocol's rows, best first. Entries that newer code has run again are left out unless asked for."""
    rows = []
    for protocol in store.protocols(task):
        entries = store.entries(protocol)
        if not superseded:
            entries = list({digest(entry.method, entry.conditions, entry.changed): entry for entry in entries}.values())
        found = [make_row(protocol, entry, store.runs(entry)) for entry in entries]
        rows += sorted(found, key=lambda row: (not row["ranked"], -row["metrics"][row["main_metric"]]["mean"]))
    return rows
