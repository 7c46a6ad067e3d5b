"""`compare`: from two names to two rows with the same test examples, their verdict, and all else that differs."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mmbench.errors import UsageError, some_of, unknown
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.cells import as_text, same_value
from mmbench.leaderboard.differences import Difference
from mmbench.leaderboard.records import EXTERNAL, Entry, Listed, starts_key
from mmbench.leaderboard.statistics import Sample
from mmbench.leaderboard.verdicts import verdicts

_IDS = ("entry", "protocol")  # the start of one is enough


@dataclass(frozen=True)
class Candidate:
    board: Board
    listed: Listed

    @property
    def entry(self) -> Entry:
        return self.listed.entry

    @cached_property
    def circumstances(self) -> dict[str, str]:
        """All that decided its scores, besides the method and its options."""
        identity, conditions = self.board.protocol.identity, self.entry.conditions
        found = {key: conditions[key] for key in ("backbone", "revision", "precision", "tuning") if key in conditions}
        found["modalities"] = "+".join(conditions["modalities"])
        found |= {tower: encoder["backbone"] for tower, encoder in conditions["encoders"].items()}
        found |= {
            "rerank": conditions.get("rerank", 0),
            **{k: conditions.get(k, {}).get("task") for k in ("checkpoint", "init")},
        }
        found |= conditions["preprocessing"] | identity.get("setting", {}) | identity.get("budget", {})
        found |= {
            f"{name} data": identity.get(key, "none")[:8]
            for name, key in (("training", "train"), ("validation", "val"))
        }
        found |= {"task version": self.board.protocol.version, "engine version": self.entry.engine_version}
        return {name: as_text(value) for name, value in found.items()}

    def has(self, key: str, wanted: str) -> bool:
        if key in _IDS:
            return (self.entry.key if key == "entry" else self.entry.protocol).startswith(wanted)
        value = as_text(self.entry.options[key]) if key in self.entry.options else self.circumstances.get(key)
        if value is None or key == "backbone":
            return value is not None and wanted in value
        return same_value(value, wanted)


def candidates(
    boards: Sequence[Board], selector: str, likeliest: bool = True, optional: bool = False
) -> list[Candidate]:
    """The entries that a selector fits, likeliest first: whole test sets, options left at their defaults, newest.

    A selector is a method's name, a tag or the start of an entry's key, and then any `key=value` with spaces between.
    """
    name, *pairs = re.split(r"\s+(?=[\w.-]+=)", selector.strip())
    everything = [Candidate(board, listed) for board in boards for listed in board.listed]
    found = (
        [each for each in everything if each.entry.method == name]
        or [each for each in everything if name in each.listed.tags]
        or [each for each in everything if starts_key(name.removeprefix("entry="), each.entry.key)]
    )
    if not (found or optional):
        raise unknown("result", name, (own for each in everything for own in (each.entry.method, *each.listed.tags)))
    wanted = {key.split(".")[-1].replace("-", "_"): value for key, _, value in (p.partition("=") for p in pairs)}
    fitting = [each for each in found if all(each.has(*pair) for pair in wanted.items())]
    if not (fitting or optional):
        raise UsageError(f"No stored result of {name} has {' '.join(pairs)}. `mmbench leaderboard --all` shows them.")
    fitting.sort(key=lambda each: each.listed.created, reverse=True)
    if not likeliest:
        return fitting
    plain = [each for each in fitting if each.entry.changed.keys() <= wanted.keys()] or fitting
    for marked in ("checkpoint", "init"):
        plain = [each for each in plain if marked not in each.entry.conditions] or plain
    plain = [each for each in plain if each.entry.conditions["tuning"] != EXTERNAL] or plain
    current = [each for each in plain if each.entry.key in each.board.current] or plain
    return sorted(current, key=lambda each: each.board.protocol.partial)


def compare(boards: Sequence[Board], first: str, second: str, metric: str | None = None) -> dict[str, Any]:
    """Of the pairs that the two selectors allow, the one that differs least; of those, the newest."""
    pairs = list(itertools.product(candidates(boards, first), candidates(boards, second)))
    if not (distinct := [(a, b) for a, b in pairs if a.entry.key != b.entry.key]) or first == second:
        raise UsageError(f"{first!r} and {second!r} name the same result. Tell them apart as in 'NAME lr=0.001'.")
    distinct.sort(key=lambda pair: (pair[0].board.protocol.partial, len(_circumstances(*pair))))
    for a, b in distinct:
        name = metric or a.board.protocol.main_metric
        if samples := _paired(a, b, name):
            (verdict,) = verdicts(first, name, {second: Difference(*samples)})
            sides = {"a": _side(a, samples[0]), "b": _side(b, samples[1])}
            return verdict | sides | {"differs": _circumstances(a, b) | dict(_options(a, b))}
    a, b = distinct[0]
    for each in (a, b) if metric else ():
        if metric not in (scores := each.board.runs(each.entry)[0].scores):
            raise unknown("metric", str(metric), scores)
    protocols = (some_of(dict.fromkeys(pair[side].entry.protocol for pair in distinct), 5) for side in (0, 1))
    raise UsageError(
        f"{first} ({next(protocols)}) and {second} ({next(protocols)}) were not scored on the same test examples, so "
        "no difference between them means anything. Run both on the same data, with the same --limit."
    )


def _paired(a: Candidate, b: Candidate, metric: str) -> tuple[Sample, Sample] | None:
    """Both samples with their examples in one order, if they are the same examples."""
    ours, theirs = (each.board.runs(each.entry)[0].scores.get(metric) for each in (a, b))
    if ours is None or theirs is None or ours.reducer != theirs.reducer:
        return None
    first, second = a.board.sample(a.entry, metric), b.board.sample(b.entry, metric)
    if a.entry.protocol == b.entry.protocol:
        return first, second
    own, other = a.board.protocol.examples[ours.examples].ids, b.board.protocol.examples[theirs.examples].ids
    same_data = a.board.protocol.test_data(ours.examples) == b.board.protocol.test_data(theirs.examples)
    if not (own and same_data and sorted(own) == sorted(other)):
        return None
    order = np.argsort(other, kind="stable")[np.argsort(own, kind="stable").argsort()]
    return first, replace(second, scores=second.scores[:, order], clusters=first.clusters)


def _circumstances(a: Candidate, b: Candidate) -> dict[str, list[str]]:
    ours, theirs = a.circumstances, b.circumstances
    names = [name for name in ours | theirs if ours.get(name, "none") != theirs.get(name, "none")]
    names = [name for name in names if name != "revision" or "backbone" not in names]
    return {name: [ours.get(name) or "none", theirs.get(name) or "none"] for name in names}


def _options(a: Candidate, b: Candidate) -> Iterator[tuple[str, list[str]]]:
    """Those that both have or the user changed, the code of one method, and the precision that `auto` chose."""
    ours, theirs = a.entry.options, b.entry.options
    for name in {**ours, **theirs}:
        changed = name in a.entry.changed or name in b.entry.changed
        if name != "tuning" and (changed or (name in ours and name in theirs)) and ours.get(name) != theirs.get(name):
            yield f"method.{name}", [as_text(ours.get(name)), as_text(theirs.get(name))]
    related = a.entry.method.partition(":")[0] == b.entry.method.partition(":")[0]
    if related and a.entry.source_hash != b.entry.source_hash:
        yield "code", [each.entry.source_hash[-8:] for each in (a, b)]
    used = ["/".join(sorted({run.details.get("precision", "") for run in c.board.runs(c.entry)})) for c in (a, b)]
    if all(used) and used[0] != used[1]:
        yield "precision", used


def _side(candidate: Candidate, sample: Sample) -> dict[str, Any]:
    entry = candidate.entry
    about = {"method": entry.method, "entry": entry.key, "protocol": entry.protocol, "seeds": list(sample.seeds)}
    return about | {"deterministic": entry.deterministic, **sample.summary()}
