"""Top-1 accuracy on each test set, and the one score that sums the sets up."""

from collections.abc import Mapping

import numpy as np

from mmbench.leaderboard.cells import PART
from mmbench.leaderboard.records import Scores
from mmbench.leaderboard.reducers import stratified

SOURCE = "source"  # the training data's own test split, when other data is tested too


def first_places(logits: np.ndarray) -> np.ndarray:
    """Which classes come first for each picture: several if they tie, and none if its logits are NaN."""
    # Equal columns of a matrix product may differ in their last bit.
    return logits >= logits.max(axis=1, keepdims=True) - 4e-7 * np.abs(logits).max(axis=1, keepdims=True)


def hits(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """100 for a right answer. Classes that tie for first place share it, so class order favours none."""
    first = first_places(logits)
    return 100 * first[np.arange(len(first)), labels] / np.where(first.any(axis=1), first.sum(axis=1), np.nan)


def metrics(found: Mapping[str, Mapping[str, np.ndarray]]) -> dict[str, Scores]:
    """`found` has, for each test set, the hits of the method ("") and of each of its parts."""
    scores: dict[str, Scores] = {}
    for part in dict.fromkeys(part for own in found.values() for part in own):
        sets = {name: own.get(part, np.full(len(own[""]), np.nan)) for name, own in found.items()}
        scores |= {name + (PART + part if part else ""): each for name, each in _of_sets(sets).items()}
    return scores


def _of_sets(sets: dict[str, np.ndarray]) -> dict[str, Scores]:
    if list(sets) == ["base", "novel"]:
        halves = {name: Scores(name, "rate", each) for name, each in sets.items()}
        return halves | {"hm": Scores("all", "harmonic", stratified(list(sets.values())))}
    if list(sets) == ["test"]:
        return {"accuracy": Scores("test", "rate", sets["test"])}
    targets = {name: each for name, each in sets.items() if name != SOURCE}
    mean = Scores("all" if len(sets) > 1 else next(iter(sets)), "balanced", stratified(list(targets.values())))
    return {f"accuracy_{name}": Scores(name, "rate", each) for name, each in sets.items()} | {"accuracy": mean}
