"""Plots as PDF, PNG or SVG, each with its data in a CSV file beside it."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmbench.errors import UsageError
from mmbench.figures import figure_file
from mmbench.leaderboard.formats import csv_text
from mmbench.leaderboard.plots import Plot, Point
from mmbench.storage.atomic import write_atomically

_MARKERS = "osD^vP*X<>"


def write_plots(plots: Sequence[Plot], path: Path) -> Path:
    """One figure with a panel for each plot. Return the path of the data."""
    if not plots:
        raise UsageError("There is nothing to draw.")
    columns = min(2, len(plots))
    lines = -(-len(plots) // columns)
    height = max(0.9 + 0.22 * len(plot.points) if plot.kind == "intervals" else 2.6 for plot in plots)
    with figure_file(path, font_size=8) as figure:
        figure.set_size_inches(4.6 * columns, height * lines)
        for number, plot in enumerate(plots, 1):
            _draw(figure.add_subplot(lines, columns, number), plot)
    data = [[plot.title, *point] for plot in plots for point in plot.points]
    write_atomically(beside := path.with_name(f"{path.name}.csv"), csv_text([["plot", *Point._fields], *data]).encode())
    return beside


def _draw(axes: Any, plot: Plot) -> None:
    names = list(dict.fromkeys(point.series for point in plot.points))
    axes.set_title(_text(plot.title), fontsize=9)
    axes.grid(color="0.9", axis="x" if plot.kind == "intervals" else "both")
    axes.set_axisbelow(True)
    if plot.kind == "intervals":
        axes.errorbar(
            [point.value for point in plot.points], range(len(names)), xerr=_errors(plot.points), fmt="o", ms=4
        )
        axes.set_yticks(range(len(names)), list(map(_text, names)))
        axes.set(xlabel=_text(plot.value_label), ylim=(len(names) - 0.5, -0.5))
        if plot.zero:
            axes.axvline(0, color="0.2", linewidth=0.8)
        return
    handles = []
    for number, name in enumerate(names):
        own = [point for point in plot.points if point.series == name]
        x, y = [point.x for point in own], [point.value for point in own]
        if plot.kind == "lines":
            handles += axes.plot(x, y, "--" if number >= 10 else "-", linewidth=1.2, marker="." * (len(own) < 30))
        else:
            handles.append(axes.errorbar(x, y, _errors(own), fmt=_MARKERS[number % 9], ms=4, elinewidth=0.8))
    axes.set(xlabel=_text(plot.x_label), ylabel=_text(plot.value_label), xscale="log" if plot.log_x else "linear")
    axes.legend(handles, list(map(_text, names)), frameon=False, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))


def _errors(points: Sequence[Point]) -> list[list[float]]:
    ends = [point.low for point in points], [point.high for point in points]
    return [[0 if end is None else abs(p.value - end) for p, end in zip(points, own, strict=True)] for own in ends]


def _text(words: str) -> str:
    """A long name is broken, since it would leave no room for the plot. A dollar sign begins no formula."""
    return "\n".join(textwrap.fill(line, 44) for line in words.split("\n")).replace("$", r"\$")
