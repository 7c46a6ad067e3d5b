"""A close look at one entry: which it is, the curves of its training, and the examples that it gets most wrong."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mmbench.errors import UsageError, some_of
from mmbench.leaderboard.comparing import Candidate, candidates
from mmbench.leaderboard.query import Query
from mmbench.leaderboard.records import Protocol, Run
from mmbench.leaderboard.reducers import PAIRED, higher_is_better
from mmbench.leaderboard.store import Store

Curves = dict[str, list[tuple[int, float]]]  # by name: the step and the value
_GRADED = ("meanr", "miou", "mae")  # these tell a near miss from a far one


def find(store: Store | None, selector: str, task: str | None, several: bool = False) -> list[Candidate]:
    """The entries that a name, tag or id means. More than one is an error unless `several` are wanted."""
    boards = Query(tasks=[task] if task else [], superseded=True).stored_boards(store) if store else []
    found = candidates(boards, selector, likeliest=not several)
    if len(found) > 1 and not several:
        listing = some_of((f"{each.entry.key[:8]} ({each.entry.protocol})" for each in found), 10)
        raise UsageError(f"{selector!r} could be any of: {listing}. Give its id, or add --task.")
    return found


def curves_of(store: Store, run: Run) -> Curves:
    """From its log. If that is gone, or stayed on another machine, the run itself has a value for each epoch."""
    training = run.details.get("training") or {}
    curves: Curves = defaultdict(list)
    if (path := store.logs_folder / Path(training.get("log") or "-").name).is_file():
        for text in path.read_bytes().splitlines():
            with suppress(ValueError):
                line = json.loads(text)
                for name in line.keys() - {"step", "epoch"}:
                    curves[name] += [(line["step"], line[name])] * (line[name] is not None)
    elif epochs := len(training.get("loss", ())):
        for name, first in (("loss", 1), ("validation", 0)):
            values = enumerate(training[name], first)
            curves[name] = [(epoch * training["steps"] // epochs, each) for epoch, each in values if each is not None]
    return {name: curves[name] for name in sorted(curves, key=lambda name: (name != "loss", name)) if curves[name]}


def most_wrong(protocol: Protocol, runs: Sequence[Run], count: int) -> list[dict[str, Any]]:
    """For each set of examples, its worst by their mean over these runs. Those that are fully right are left out."""
    scores, chosen = runs[0].scores, dict[str, str]()
    for name in sorted(scores, key=lambda name: not name.endswith(_GRADED)):
        if scores[name].reducer not in PAIRED:
            chosen.setdefault(scores[name].examples, name)
    found = []
    for examples, name in chosen.items():
        values = np.mean([run.scores[name].values for run in runs], axis=0)
        higher = higher_is_better(name, scores[name].reducer)
        wrong = np.flatnonzero(values < 100 if higher else values > name.endswith("meanr"))
        worst = wrong[(values if higher else -values)[wrong].argsort(kind="stable")[:count]]
        found += [{"id": protocol.examples[examples].ids[row], "metric": name, "value": values[row]} for row in worst]
    return found


def sparkline(values: Sequence[float], width: int = 48) -> str:
    means = np.array([part.mean() for part in np.array_split(np.array(values, float), min(width, len(values)))])
    return "".join(
        "▁▂▃▄▅▆▇█"[level] for level in ((means - means.min()) / (np.ptp(means) or 1) * 7).round().astype(int)
    )
