"""What each plot shows, as plain points. The web page and the PDF files are both drawn from these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from mmbench.leaderboard.cells import headline_metrics
from mmbench.leaderboard.records import Row
from mmbench.leaderboard.robustness import TOGETHER
from mmbench.leaderboard.side_tables import gains_of

Rows = Mapping[str, Row]  # of one protocol and backbone, by their labels


class Point(NamedTuple):
    series: str
    value: float
    low: float | None = None
    high: float | None = None
    x: float | None = None  # an interval plot has none: each series is a line of it


@dataclass(frozen=True)
class Plot:
    kind: Literal["intervals", "scatter", "lines"]
    title: str
    value_label: str
    points: Sequence[Point]
    x_label: str = ""
    log_x: bool = False
    zero: bool = False  # whether the values are differences
    note: str = ""


def intervals(rows: Rows, metric: str) -> Iterator[Plot]:
    points = [point for label, row in rows.items() for point in _point(label, row["metrics"].get(metric))]
    note = "Rows share their test examples, so intervals that overlap do not show that two methods are equal."
    yield Plot("intervals", f"{metric} with its 95% interval", metric, points, note=note)


def controls(rows: Rows, metric: str) -> Iterator[Plot]:
    for label, row in rows.items():
        points = [point for gain in gains_of(row) for point in _point(gain["over"], gain["metrics"].get(metric))]
        yield Plot("intervals", f"{label} minus each control", f"difference in {metric}", points, zero=True)


def domains(rows: Rows, metric: str) -> Iterator[Plot]:
    """The gain over the main control on each test set."""
    for label, row in rows.items():
        sets = [name for name in headline_metrics(row) if name.startswith("accuracy_")]
        if gain := row.get("gain"):
            points = [p for name in sets for p in _point(name.removeprefix("accuracy_"), gain["metrics"].get(name))]
            title = f"{label} minus {gain['over']}, by test set"
            yield Plot("intervals", title, "difference in accuracy", points, zero=True)


def cost(rows: Rows, metric: str) -> Iterator[Plot]:
    def seconds(row: Row) -> float | None:
        return fmean((run.get("training") or {}).get("seconds", 0) for run in row["runs"]) or None

    def parameters(row: Row) -> float | None:
        return fmean(run.get("parameters", 0) for run in row["runs"]) or None

    machines = sorted({machine for row in rows.values() if seconds(row) for machine in row["machines"]})
    for name, measure, where in (
        ("trained parameters", parameters, ""),
        ("seconds of training", seconds, f" Times leave out cached encoding, and are from: {'; '.join(machines)}."),
    ):
        points = _against(rows, metric, measure)
        note = f"Rows that train nothing are left out.{where}"
        yield Plot("scatter", f"{metric} against {name}", metric, points, name, log_x=True, note=note)


def robustness(rows: Rows, metric: str) -> Iterator[Plot]:
    curves = {label: row["robustness"] for label, row in rows.items() if "robustness" in row}
    for noisy in dict.fromkeys(name for own in curves.values() for name in own["curves"]):
        points = [
            Point(label, value, x=level)
            for label, own in curves.items()
            for level, value in zip(own["levels"], own["curves"].get(noisy, ()), strict=False)
        ]
        main, where = next(iter(curves.values()))["metric"], "all modalities" if noisy == TOGETHER else noisy
        yield Plot("lines", f"{main} with noise in {where}", main, points, "level of noise", note="Means over seeds.")


def gap(rows: Rows, metric: str) -> Iterator[Plot]:
    def mean_gap(row: Row) -> float | None:
        gaps = [value for name, value in row["diagnostics"].items() if name.startswith("gap_text_")]
        return fmean(gaps) if gaps else None

    note = "The distance between the centres of the unit vectors of text and of another modality, averaged over those."
    yield Plot(
        "scatter", f"{metric} against the modality gap", metric, _against(rows, metric, mean_gap), "gap", note=note
    )


def volume(rows: Rows, metric: str) -> Iterator[Plot]:
    points = _against(rows, metric, lambda row: row["diagnostics"].get("volume"))
    note = "More modalities give a smaller volume, whatever their alignment."
    yield Plot("scatter", f"{metric} against the volume of true pairs", metric, points, "mean volume", note=note)


PLOTS = {each.__name__: each for each in (intervals, controls, domains, cost, robustness, gap, volume)}


def plots_of(kind: str, rows: Rows, metric: str) -> list[Plot]:
    """Those of one kind that these rows have the data for."""
    return [plot for plot in PLOTS[kind](rows, metric) if plot.points]


def _point(series: str, summary: Row | None, x: float | None = None) -> list[Point]:
    if not summary or summary["mean"] is None:
        return []
    return [Point(series, summary["mean"], summary["ci"][0], summary["ci"][1], x)]


def _against(rows: Rows, metric: str, measure: Callable[[Row], float | None]) -> list[Point]:
    known = [(label, row, x) for label, row in rows.items() if (x := measure(row)) is not None]
    return [point for label, row, x in known for point in _point(label, row["metrics"].get(metric), x)]
