"""Averages over tasks. One exists only for a method that has run on all of them, with the same options and code."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mmbench.console import note
from mmbench.errors import UsageError, some_of
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.records import Entry, Examples, Protocol, Run, Scores
from mmbench.leaderboard.reducers import stratified
from mmbench.storage.hashing import digest

SUITE = "base-to-novel-11"

Member = tuple[Board, Entry]
Result = tuple[Protocol, Entry, list[Run]]


def suite_boards(boards: Sequence[Board]) -> list[Board]:
    """The summaries of the eleven base-to-novel datasets, one for each budget."""
    groups: dict[str, dict[str, Member]] = defaultdict(dict)
    # Where a dataset ran both whole and as a subset, the whole one counts.
    for board in sorted(boards, key=lambda board: (not board.protocol.deviations, board.protocol.n)):
        if (suite := board.protocol.identity.get("suite")) and not board.protocol.partial:
            for entry in (each.entry for each in board.listed):
                groups[digest(suite, _recipe(entry), entry.conditions)][board.protocol.task] = board, entry
    results = []
    for group in groups.values():
        members = [group[task] for task in sorted(group)]
        if len(members) == (suite := members[0][0].protocol.identity["suite"])["size"]:
            results.append(_averaged(members, SUITE, {"budget": suite["budget"]}))
    return _boards(results)


def average_boards(boards: Sequence[Board], tasks: Sequence[str]) -> list[Board]:
    """The mean of these tasks' main metrics, or the HM of their mean base and novel accuracies."""
    by_task = {task: [board for board in boards if board.protocol.task == task] for task in tasks}
    for task, own in by_task.items():
        if len(own) != 1:
            listing = f"{len(own)}: {some_of(board.protocol.key for board in own)}. Choose with --protocol"
            raise UsageError(
                f"An average takes one protocol of each task, but {task} has {listing if own else 'none'}."
            )
    if len(by_task) < 2:
        raise UsageError("An average takes at least two tasks. Name each with --task.")
    first, *others = (own[0] for own in by_task.values())
    results, complete = [], set()
    for entry in (each.entry for each in first.listed):
        members = [(first, entry), *((board, found) for board in others if (found := _counterpart(entry, board)))]
        if len(members) == len(by_task):
            results.append(
                _averaged(members, f"average of {', '.join(by_task)}", {"setting": {"averaged": len(members)}})
            )
            complete |= {each.method for _, each in members if results[-1][2]}
    if lacking := {each.entry.method for board in (first, *others) for each in board.listed} - complete:
        note(f"No average for {some_of(sorted(lacking))}: it takes every task, with equal options, code and seeds.")
    return _boards(results)


def _recipe(entry: Entry) -> list[object]:
    return [entry.method, entry.changed, entry.source_hash, entry.engine_version]


def _counterpart(entry: Entry, board: Board) -> Entry | None:
    """The same method on another task, which may have other modalities. There is none if the choice is open."""
    alike = [
        other
        for other in (each.entry for each in board.listed)
        if _recipe(other) == _recipe(entry)
        and all(other.conditions[key] == entry.conditions[key] for key in ("revision", "tuning"))
    ]
    alike = [other for other in alike if other.conditions == entry.conditions] or alike
    return alike[0] if len(alike) == 1 else None


def _averaged(members: Sequence[Member], task: str, identity: dict[str, object]) -> Result:
    protocols = [board.protocol for board, _ in members]
    by_seed = [{run.seed: run for run in board.runs(entry)} for board, entry in members]
    halves = all(protocol.main_metric == "hm" for protocol in protocols)
    # For each metric of the average: the members and metrics that it is made of.
    parts: dict[str, list[tuple[int, str]]] = {"average": [(at, each.main_metric) for at, each in enumerate(protocols)]}
    if halves:
        named = {"base": ["base"], "novel": ["novel"], "hm": ["base", "novel"]}
        parts = {name: [(at, half) for at in range(len(members)) for half in own] for name, own in named.items()}
    else:
        parts |= {protocol.task: [(at, protocol.main_metric)] for at, protocol in enumerate(protocols)}

    def collect(name: str, take: Callable[[int, str], np.ndarray]) -> list[np.ndarray]:
        return [take(at, metric) for at, metric in parts[name]]

    def clusters(at: int, metric: str) -> np.ndarray:
        scores = next(iter(by_seed[at].values())).scores[metric]
        if scores.reducer != "rate":
            raise UsageError(f"{protocols[at].task} cannot be averaged with the others: {metric} is no plain rate.")
        return protocols[at].examples[scores.examples].numbered + ((2 * at + (metric == "novel")) << 32)

    def run(seed: int) -> Run:
        values = {name: collect(name, lambda at, metric: by_seed[at][seed].scores[metric].values) for name in parts}
        scores = {k: Scores(k, "harmonic" if k == "hm" else "balanced", stratified(own)) for k, own in values.items()}
        shown = ("precision", "tag", "caveat", "control", "other_controls")
        return Run(seed, scores, {}, {key: value for key, value in by_seed[0][seed].details.items() if key in shown})

    examples = {name: Examples((), np.concatenate(collect(name, clusters)).tolist()) for name in parts}
    main = "hm" if halves else "average"
    sizes = {
        f"{name} {'images' if halves else 'examples'}": len(examples[name].clusters) for name in parts if name != main
    }
    protocol = replace(
        protocols[0],
        task=task,
        identity={"members": [each.key for each in protocols], **identity},
        main_metric=main,
        n=len(examples[main].clusters),
        counts={"datasets": len(protocols), **sizes},
        synthetic=any(each.synthetic for each in protocols),
        partial=any(each.partial for each in protocols),
        deviations=[deviation for each in protocols for deviation in each.deviations],
        examples=examples,
    )
    seeds = sorted(set.intersection(*map(set, by_seed)))
    return protocol, replace(members[0][1], protocol=protocol.key), [run(seed) for seed in seeds]


def _boards(results: Sequence[Result]) -> list[Board]:
    protocols = {protocol.key: protocol for protocol, _, runs in results if runs}
    return [
        Board.of_runs(protocol, [(entry, runs) for _, entry, runs in results if entry.protocol == key and runs])
        for key, protocol in protocols.items()
    ]
