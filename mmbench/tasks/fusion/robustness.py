"""The robustness test: a trained model meets noise at ten levels, and the loss of each modality."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mmbench.leaderboard.records import Scores
from mmbench.leaderboard.robustness import LEVELS, TOGETHER, relative_robustness
from mmbench.tasks.fusion.columns import Column
from mmbench.tasks.fusion.metrics import MAIN_METRIC, example_sets, metrics
from mmbench.tasks.fusion.noise import FeatureNoise
from mmbench.tasks.fusion.stream import Streams
from mmbench.tasks.fusion.task import FusionTask


class Damage(NamedTuple):
    modality: str  # or TOGETHER
    level: float | None  # None if the modality is removed


def levels_met(task: FusionTask) -> list[float]:
    """Every level of noise that a single modality is given."""
    shares = () if task.options.noise == "off" else (1, task.spec.record.joint_noise)
    return sorted({level * share for level in LEVELS[1:] for share in shares})


def damaged(
    task: FusionTask, columns: Mapping[str, Column], rows: np.ndarray, clean: Streams
) -> Iterator[tuple[Damage, Streams, np.ndarray]]:
    """Each way to damage these rows, with the streams that result and the rows that are still scored."""
    noises = {name: column.noise(rows, clean[name]) for name, column in columns.items()}
    everyone = np.ones(len(rows), dtype=bool)

    def scored(levels: Mapping[str, float]) -> np.ndarray:
        """MultiBench leaves out the samples whose text its noise has zeroed."""
        if task.options.noise == "multibench" and "text" in levels and isinstance(noises["text"], FeatureNoise):
            return noises["text"].spared(levels["text"]).cpu().numpy()
        return everyone

    for name in [*columns, TOGETHER] if columns else ():
        for level in LEVELS[1:]:
            levels = {name: level} if name in columns else dict.fromkeys(columns, level * task.spec.record.joint_noise)
            yield Damage(name, level), clean | {each: noises[each](p) for each, p in levels.items()}, scored(levels)
        if name in columns:
            yield Damage(name, None), clean | {name: clean[name].removed()}, everyone


def robustness(
    task: FusionTask,
    labels: np.ndarray,
    clean: Scores,
    found: Mapping[Damage, tuple[np.ndarray, np.ndarray]],
    predict: Callable[[np.ndarray], np.ndarray],
) -> tuple[dict[str, Scores], dict[str, Any]]:
    """Scores with per-example values, and the curves. `found` has each damage's outputs and scored rows."""
    target = task.about.target
    main = MAIN_METRIC[target]

    def score(damage: Damage) -> np.ndarray:
        if damage not in found:  # level 0, or a modality that the method does not read
            return clean.values
        outputs, scored = found[damage]
        values = metrics(target, predict(outputs), labels)[main].values
        return _without_others(values, scored[example_sets(target, labels)[clean.examples]])

    scores = {f"{main}_without_{name}": replace(clean, values=score(Damage(name, None))) for name in task.modalities}
    curves = {}
    for name in (*task.modalities, TOGETHER):
        values = np.stack([score(Damage(name, level)) for level in LEVELS])
        curves[name] = values.mean(axis=1).tolist()
        area = relative_robustness(-values if clean.reducer == "error" else values)
        scores[f"relative_robustness_{name}"] = Scores(clean.examples, "mean", area)
    return scores, {"metric": main, "levels": list(LEVELS), "curves": curves}


def _without_others(values: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Values for all examples whose mean, and its variance, are those of the scored ones alone."""
    if scored.all() or not scored.any():
        return values
    mean = values[scored].mean()
    return mean + (values - mean) * scored / scored.mean()
