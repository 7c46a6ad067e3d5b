"""The summary of the eleven base-to-novel datasets. It exists only for a method that has run on all of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mmbench.leaderboard.records import Entry, Examples, Protocol, Run, Scores
from mmbench.leaderboard.reducers import stratified
from mmbench.leaderboard.store import Store
from mmbench.storage.hashing import digest

SUITE = "base-to-novel-11"

Member = tuple[Protocol, Entry]


def suite_results(store: Store, members: Sequence[Member]) -> list[tuple[Protocol, Entry, list[Run]]]:
    """One result for each method that has every dataset under one budget, backbone, set of options and code."""
    groups: dict[str, dict[str, Member]] = defaultdict(dict)
    # Where a dataset ran both whole and as a subset, the whole one counts.
    for protocol, entry in sorted(members, key=lambda member: (not member[0].deviations, member[0].n)):
        if "suite" in protocol.identity and not protocol.partial:
            code = entry.source_hash, entry.engine_version
            group = digest(protocol.identity["suite"], entry.method, entry.conditions, entry.changed, code)
            groups[group][protocol.task] = protocol, entry
    complete = [sorted(group.items()) for group in groups.values() if len(group) == _suite(group)["size"]]
    results = [_summary(store, [member for _, member in group]) for group in complete]
    return [result for result in results if result[2]]


def _suite(group: dict[str, Member]) -> Any:
    return next(iter(group.values()))[0].identity["suite"]


def _summary(store: Store, members: Sequence[Member]) -> tuple[Protocol, Entry, list[Run]]:
    protocols = [protocol for protocol, _ in members]
    by_seed = [{run.seed: run for run in store.runs(entry)} for _, entry in members]
    halves = {"base": ["base"], "novel": ["novel"], "hm": ["base", "novel"]}

    def run(seed: int) -> Run:
        scores = {}
        for name, own in halves.items():
            values = stratified([runs[seed].scores[half].values for runs in by_seed for half in own])
            scores[name] = Scores(name, "harmonic" if name == "hm" else "balanced", values)
        return Run(
            seed, scores, {}, {k: v for k, v in by_seed[0][seed].details.items() if k in ("precision", "tag", "caveat")}
        )

    sizes = {name: sum(len(p.examples[half].ids) for p in protocols for half in own) for name, own in halves.items()}
    suite = protocols[0].identity["suite"]
    protocol = replace(
        protocols[0],
        task=SUITE,
        identity={"members": [each.key for each in protocols], "budget": suite["budget"]},
        n=sizes["hm"],
        counts={"datasets": len(protocols), "base images": sizes["base"], "novel images": sizes["novel"]},
        deviations=[deviation for each in protocols for deviation in each.deviations],
        examples={name: Examples((), range(size)) for name, size in sizes.items()},
    )
    seeds = sorted(set.intersection(*map(set, by_seed)))
    return protocol, replace(members[0][1], protocol=protocol.key), [run(seed) for seed in seeds]
