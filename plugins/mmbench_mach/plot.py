"""`mmbench plot-spectrum`: the stored spectra of mach-jepa and its arms, with each one's effective rank and bound."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import mmbench
from mmbench import UsageError
from mmbench.pipelines import figure_file, note

_LOWEST = 1e-18


@click.command("plot-spectrum")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--task", required=True)
@click.option("--protocol", help="Its key, if the task has several with spectra.")
@click.option("--db", metavar="PATH", help="The results database. Default: $MMBENCH_DB, else mmbench.db.")
def command(output: Path, task: str, protocol: str | None, db: str | None) -> None:
    """Plot the spectra of stored mach-jepa runs into OUTPUT (.png, .svg or .pdf). It needs matplotlib."""
    rows = [
        row
        for row in mmbench.results(task, db)
        if "features_rank_bound" in row["diagnostics"] or "features_level1_rank_bound" in row["diagnostics"]
        if not row["options"]["swap_text"] and protocol in (None, row["protocol"])
    ]
    if len(protocols := sorted({row["protocol"] for row in rows})) != 1:
        remedy = f"Choose one with --protocol: {', '.join(protocols)}." if rows else "Run mach-jepa on it first."
        raise UsageError(f"{task} has {len(protocols)} such protocols with spectra. {remedy}")
    with figure_file(output) as figure:
        draw(figure, sorted(rows, key=lambda row: (row["method"], len(row["changed"]))))
    note(f"Drew the spectra of {len(rows)} rows into {output}.")


def draw(figure: Any, rows: Sequence[dict[str, Any]]) -> None:
    """A panel for each level's features, and one for each level's gradients. Thin lines are single seeds."""

    def panel_of(curve: str) -> str:
        return " ".join(word for word in curve.split("_") if word not in ("noise", "subsets", "floor"))

    names = list(dict.fromkeys(panel_of(curve) for row in rows for curve in row["runs"][0]["curves"]))
    columns = sum(name.startswith("features") for name in names)
    columns = len(names) if len(names) <= 3 else columns
    figure.set_size_inches(5.6 * columns, 4.6 * -(-len(names) // columns))
    panels = {name: figure.add_subplot(-(-len(names) // columns), columns, n) for n, name in enumerate(names, 1)}
    backbones, drawn = {row["conditions"]["backbone"] for row in rows}, set()
    for row in rows:
        # The gradient test changes nothing else, so its row would repeat the features of the row without it.
        changed = [f"{key}={value}" for key, value in row["changed"].items() if key != "gradient_draws"]
        label = " ".join([row["method"], *changed, *[row["conditions"]["backbone"]] * (len(backbones) > 1)])
        for curve in row["runs"][0]["curves"]:
            if (key := (label, str(row["conditions"]), curve)) not in drawn:
                drawn.add(key)
                _draw_curve(panels[panel_of(curve)], row, curve, label)
    for name, panel in panels.items():
        title = name.replace("features", "Embeddings X").replace("gradient", "Fluctuation of the JEPA gradient")
        panel.set(title=title, xlabel="direction", ylabel="eigenvalue / largest", yscale="log", ylim=(_LOWEST, 2))
        for text in panel.legend(
            fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.15), frameon=False
        ).get_texts():
            text.set_parse_math(False)
    figure.suptitle(rows[0]["protocol"], parse_math=False)


def _draw_curve(panel: Any, row: dict[str, Any], curve: str, label: str) -> None:
    seeds, found = np.array([run["curves"][curve] for run in row["runs"]]).clip(_LOWEST), row["diagnostics"]
    places, bound = np.arange(1, seeds.shape[1] + 1), found.get(f"{curve}_rank_bound")
    words = f"{label}: erank {found[f'{curve}_erank']:.1f}"
    words += f" of at most {bound:.0f}" if bound else f", {curve.split('_')[1].replace('floor', 'rank-8 floor')}"
    (line,) = panel.plot(places, np.exp(np.log(seeds).mean(axis=0)), label=words)
    panel.plot(places, seeds.T, color=line.get_color(), linewidth=0.4, alpha=0.5)
    if bound:
        panel.axvline(bound, color="grey", linestyle=":")
