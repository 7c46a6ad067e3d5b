"""Metrics of one run that follow from its others must agree with them, example by example."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from mmbench.leaderboard.records import Scores
from mmbench.leaderboard.reducers import stratified

_F1_OF = {"accuracy": "f1_weighted", "acc2_non0": "f1_non0", "acc2_has0": "f1_has0"}


def check_scores(scores: Mapping[str, Scores]) -> str | None:
    """What is wrong, if anything is."""
    for name, own in scores.items():
        if own.reducer == "rate" and ((own.values < 0) | (own.values > 100)).any():
            return f"{name} has values outside 0 to 100"
        for source, expected in _implied(name, {name: each.values for name, each in scores.items()}):
            if expected.shape != own.values.shape or not np.allclose(expected, own.values, equal_nan=True):
                return f"{name} does not follow from {source}"
    return None


def _implied(name: str, values: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    if (found := re.fullmatch(r"(\w2\w)_(?:r(\d+)|medr)(_first_stage)?", name)) and (
        source := f"{found[1]}_meanr{found[3] or ''}"
    ) in values:
        yield source, 100.0 * (values[source] <= int(found[2])) if found[2] else values[source]
    if (found := re.fullmatch(r"(.+)_acc(\d\d)", name)) and (source := f"{found[1]}_miou") in values:
        yield source, 100.0 * (values[source] >= int(found[2]) - 1e-7)
    if name == "hm" and {"base", "novel"} <= values.keys():
        yield "base and novel", stratified([values["base"], values["novel"]])
    if (pairs := values.get(_F1_OF.get(name, ""))) is not None and pairs.ndim == 2:
        yield _F1_OF[name], 100.0 * (pairs[:, 0] == pairs[:, 1])
    if name == "mae" and (pairs := values.get("corr")) is not None and pairs.ndim == 2:
        yield "corr", abs(pairs[:, 0] - pairs[:, 1])
