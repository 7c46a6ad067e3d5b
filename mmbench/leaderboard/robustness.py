"""MultiBench's two summaries of a noise curve. Both take scores for which higher is better."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmbench.leaderboard.records import Entry, Run

LEVELS = tuple(level / 10 for level in range(10))
TOGETHER = "all"  # the curve on which every modality is corrupted
REFERENCE = "late-fusion"


def relative_robustness(curve: np.ndarray) -> np.ndarray:
    """The area under a curve whose first axis is the level."""
    return np.asarray(np.trapezoid(curve, LEVELS, axis=0))


def effective_robustness(curve: np.ndarray, reference: np.ndarray) -> float:
    """How much less the curve falls than the reference's, summed over the levels."""
    return float(((curve - curve[0]) - (reference - reference[0])).sum())


def reference_for(entry: Entry, entries: Sequence[Entry]) -> Entry | None:
    """The newest late fusion with default options that met the same inputs and noise, tuned alike if there is one."""
    candidates = [
        other
        for other in reversed(entries)
        if other.method == REFERENCE
        and other.changed.keys() <= {"tuning"}
        and all(other.conditions[key] == entry.conditions[key] for key in ("revision", "preprocessing"))
    ]
    return max(candidates, key=lambda other: other.conditions["tuning"] == entry.conditions["tuning"], default=None)


def summarise_robustness(runs: Sequence[Run], reference: Sequence[Run], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Means over seeds. Effective robustness is None without a reference."""
    first = runs[0].details["robustness"]
    sign = -1 if runs[0].scores[first["metric"]].reducer == "error" else 1

    def curve(some: Sequence[Run], name: str) -> np.ndarray:
        return np.mean([run.details["robustness"]["curves"][name] for run in some], axis=0)

    names = list(first["curves"])
    return first | {
        "curves": {name: curve(runs, name).tolist() for name in names},
        "without": {name: metrics[f"{first['metric']}_without_{name}"]["mean"] for name in names if name != TOGETHER},
        "relative": {name: metrics[f"relative_robustness_{name}"]["mean"] for name in names},
        "effective": {
            name: effective_robustness(sign * curve(runs, name), sign * curve(reference, name)) if reference else None
            for name in names
        },
    }
