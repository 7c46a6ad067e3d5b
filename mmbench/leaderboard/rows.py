"""Leaderboard rows: the plain dictionaries that `--json` prints and `mmbench.evaluate` returns."""

from collections.abc import Mapping, Sequence
from math import isfinite, nan
from statistics import fmean
from typing import Any

import numpy as np

from mmbench.leaderboard.records import EXTERNAL, Entry, Protocol, Row, Run
from mmbench.leaderboard.reducers import higher_is_better
from mmbench.leaderboard.statistics import Sample


def sample_of(protocol: Protocol, entry: Entry, runs: Sequence[Run], metric: str) -> Sample:
    first, scores = runs[0].scores[metric], np.stack([run.scores[metric].values for run in runs])
    clusters = protocol.examples[first.examples].numbered
    return Sample(first.reducer, scores, clusters, [run.seed for run in runs], entry.deterministic)


def described(protocol: Protocol, entry: Entry, measured: Row) -> Row:
    """A row, from what `measure` found and what its protocol and entry say."""
    return {
        "method": entry.method,
        "task": protocol.task,
        "protocol": protocol.key,
        "n": protocol.n,
        **measured,
        "family": protocol.family,
        "main_metric": protocol.main_metric,
        "standard": not (protocol.deviations or protocol.partial or protocol.synthetic),
        "partial": protocol.partial,
        "synthetic": protocol.synthetic,
        "reported": False,
        "external": entry.conditions["tuning"] == EXTERNAL,
        "development": "development" in protocol.identity,
        "deviations": list(protocol.deviations),
        "counts": dict(protocol.counts),
        "budget": protocol.identity.get("budget"),
        "setting": protocol.identity.get("setting", {}),
        "deterministic": entry.deterministic,
        "conditions": dict(entry.conditions),
        "options": dict(entry.options),
        "changed": dict(entry.changed),
        "entry": entry.key,
        "source_hash": entry.source_hash,
    }


def measure(protocol: Protocol, entry: Entry, runs: Sequence[Run]) -> Row:
    """What a row owes to its own runs."""
    samples = {name: sample_of(protocol, entry, runs, name) for name in runs[0].scores}
    main, first = samples[protocol.main_metric], runs[0].details
    shared_diagnostics = [
        name for name in runs[0].diagnostics if all(isfinite(run.diagnostics.get(name, nan)) for run in runs)
    ]
    row = {
        "seeds": [run.seed for run in runs],
        "metrics": {name: sample.summary() for name, sample in samples.items()},
        "higher_is_better": higher_is_better(protocol.main_metric, main.reducer),
        "clusters": main.count,
        # One seed of a random method says nothing of how much another would differ.
        "ranked": (entry.deterministic or len(runs) > 1)
        and main.mean is not None
        and "development" not in protocol.identity,
        "diagnostics": {name: fmean(run.diagnostics[name] for run in runs) for name in shared_diagnostics},
        **{key: first.get(key, blank) for key, blank in (("tag", ""), ("caveat", ""), ("parts", []))},
        "data": str(first.get("request", {}).get("data") or ""),
        "precisions": sorted({run.details["precision"] for run in runs if "precision" in run.details}),
        "machines": sorted({_machine(run.details["hardware"]) for run in runs if "hardware" in run.details}),
    }
    if "inference_seconds" in first:
        row["cost"] = _means([_cost(run.details) for run in runs])
    if "recall_by_kind" in first:
        tables = [run.details["recall_by_kind"] for run in runs]
        row["recall_by_kind"] = {part: _means([table[part] for table in tables]) for part in tables[0]}
    return row


def _machine(hardware: Mapping[str, Any]) -> str:
    return "{device}, {cpu}, threads={threads}, processes={processes}".format(**hardware)


def _means(tables: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: fmean(table[name] for table in tables) for name in tables[0]}


def _cost(details: Mapping[str, Any]) -> dict[str, float]:
    training = details["training"] or {"seconds": 0, "peak_memory_bytes": details["peak_memory_bytes"]}
    epochs, peaks = training.get("epoch_seconds"), [training["peak_memory_bytes"], details["peak_memory_bytes"]]
    return {
        "parameters": details["parameters"],
        "epochs": len(epochs or ()),
        "training_seconds": sum(epochs) if epochs else training["seconds"],
        "inference_seconds": details["inference_seconds"],
        "activation_bytes": training.get("activation_bytes", 0),
        "peak_memory_bytes": max(peak.get("device", peak["host"]) for peak in peaks),
    }
