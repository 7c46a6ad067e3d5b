"""What gramformer, its concat arm and mult cost for 2 to 6 modalities, measured by running them as a user would.

    python ci/bench_fusion_cost.py [PLOT]

Each run is a process of its own, so its peak memory owes nothing to another's. The plot goes to docs/fusion-cost.png.
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from measuring import verdict, whole_command

METHODS = ("gramformer", "gramformer:concat", "mult")
COUNTS = range(2, 7)
SAMPLES, STEPS, WIDTH = {"train": 128, "valid": 32, "test": 32}, 50, 64
PANELS = {
    "parameters": "Parameters",
    "seconds": f"Seconds for an epoch of {SAMPLES['train']} samples",
    "activation_mb": "Activations of a step, MB",
    "peak_mb": "Peak memory of the process, MB",
}


def write_data(path: Path, count: int) -> None:
    rng = np.random.default_rng(count)
    arrays: dict[str, Any] = {f"{split}/labels": np.arange(size) % 2 for split, size in SAMPLES.items()}
    for split, size in SAMPLES.items():
        arrays |= {f"{split}/m{index}": rng.normal(size=(size, STEPS, WIDTH)) for index in range(count)}
    np.savez(path, **arrays)


def cost(method: str, data: Path) -> dict[str, float]:
    command = f"eval --method {method} --task fusion --seeds 0 --json --set task.epochs=4 --set task.noise=off --data"
    scratch = {"MMBENCH_CACHE": str(data.parent), "MMBENCH_DB": str(data.with_suffix(".db"))}
    arguments = [sys.executable, "-m", "mmbench", *command.split(), str(data)]
    (row,) = whole_command(arguments, scratch).output
    return {
        "parameters": row["cost"]["parameters"],
        # The first epoch includes warming up.
        "seconds": statistics.median(row["runs"][0]["training"]["epoch_seconds"][1:]),
        "activation_mb": row["cost"]["activation_bytes"] / 1e6,
        "peak_mb": row["cost"]["peak_memory_bytes"] / 1e6,
    }


def plot(costs: dict[tuple[str, int], dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(12, 3.1), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        for method, marker in zip(METHODS, "os^", strict=True):
            axes.semilogy(COUNTS, [costs[method, count][name] for count in COUNTS], marker=marker, label=method)
        axes.set(xlabel="modalities", xticks=COUNTS)
        axes.set_title(title, fontsize=10)
        axes.grid(alpha=0.3, which="both")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def main(picture: Path) -> bool:
    costs, met = {}, []
    print(f"Aligned sequences of {STEPS} steps and width {WIDTH}, in batches of 32")
    with tempfile.TemporaryDirectory() as folder:
        for count in COUNTS:
            write_data(data := Path(folder, f"{count}.npz"), count)
            for method in METHODS:
                found = costs[method, count] = cost(method, data)
                figures = (
                    "{parameters:11,.0f} parameters {seconds:6.2f} s {activation_mb:6.0f} MB {peak_mb:6.0f} MB peak"
                )
                print(f"{count} modalities, {method:<18}{figures.format(**found)}", flush=True)
            ratio = costs["mult", count]["seconds"] / costs["gramformer", count]["seconds"]
            met.append(verdict(f"a gramformer epoch is at least 2x faster than mult's ({ratio:.1f}x)", ratio >= 2))
    plot(costs, picture)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs/fusion-cost.png"))
