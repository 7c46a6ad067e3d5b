"""Stored results with scores of our own choosing."""

import os
from pathlib import Path

import numpy as np

from mmbench.leaderboard.records import Entry, Examples, Protocol, Run, Scores
from mmbench.leaderboard.statistics import Sample
from mmbench.leaderboard.store import Store

HOSTILE = "=a|b_c%&<script>alert(1)</script>[red]$^{#~\\'; DROP TABLE runs"
CONDITIONS = {
    "backbone": "b",
    "revision": "r",
    "encoders": {},
    "tuning": "heads",
    "modalities": ["video"],
    "preprocessing": {},
}


def sample(reducer, scores, clusters=None, deterministic=False, seeds=None):
    clusters = np.arange(scores.shape[1]) if clusters is None else np.unique(list(clusters), return_inverse=True)[1]
    return Sample(reducer, scores, clusters, seeds or range(len(scores)), deterministic)


def protocol(task="msrvtt", count=200, order=1, **identity):
    ids = [f"clip{index}" for index in range(count)][::order]
    examples = {"texts": Examples(ids, list(range(count)))}
    identity = {"test": f"x{count}"} | identity
    return Protocol(task, "retrieval", 1, identity, "t2v_r1", count, {"queries": count}, False, False, [], examples, [])


def add(method, rate, under=None, seeds=(0, 1, 2), code="v1", changed=None, details=None, order=1, **conditions):
    """Store runs that get about `rate` percent. Every method finds the same examples hard."""
    under, changed = under or protocol(), changed or {}
    options = {"lr": 0.1} | changed
    entry = Entry(under.key, method, CONDITIONS | conditions, options, changed, code, 1, deterministic=False)
    hardness, runs = np.random.default_rng(0).permutation(under.n) / under.n, []
    for seed in seeds:
        noise = np.random.default_rng([seed, *method.encode()]).normal(0, 0.02, under.n)
        ranks = np.where(hardness + noise < rate / 100, 1.0, 7.0)[::order]
        scores = {"t2v_r1": Scores("texts", "rate", 100.0 * (ranks == 1)), "t2v_meanr": Scores("texts", "mean", ranks)}
        training = {"seconds": 1.0 + rate, "weights": f"{entry.key}-seed{seed}.safetensors"}
        about = {"finished": "2027-01-01T00:00:00+00:00", "training": training, "parameters": 10 * rate + 1}
        runs.append(Run(seed, scores, {"volume": 1 - rate / 100}, about | (details or {})))
    Store(Path(os.environ["MMBENCH_DB"])).add(under, entry, *runs)
    return entry
