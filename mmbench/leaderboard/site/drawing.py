"""Where a plot's marks go, in percent of its area, so that it fits any screen while its text keeps its size."""

import math
from collections.abc import Sequence
from typing import Any

from mmbench.leaderboard.plots import Plot


class Axis:
    def __init__(self, values: Sequence[float], log: bool = False, upwards: bool = False) -> None:
        self._log, self._upwards = log, upwards
        low, high = (self._scaled(each(values)) for each in (min, max))
        room = 0.06 * (high - low) or (0.5 if log else 0.05 * abs(high) or 1)
        self._low, self._high = low - room, high + room

    def at(self, value: float) -> float:
        share = (self._scaled(value) - self._low) / (self._high - self._low)
        return round(100 * (1 - share if self._upwards else share), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Two to five round values."""
        low, high = self._low, self._high
        if self._log and high - low > 0.8:
            factors = (1,) if high - low > 2 else (1, 2, 5)
            values = [f * 10.0**power for power in range(math.floor(low), math.ceil(high)) for f in factors]
            values = [value for value in values if low <= math.log10(value) <= high]
        else:
            low, high = (10**low, 10**high) if self._log else (low, high)
            unit = 10.0 ** math.floor(math.log10((high - low) / 5))
            step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= high - low)
            values = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return [(self.at(value), _short(value)) for value in values]

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self._log else value


def drawn(plot: Plot) -> dict[str, Any]:
    ends = [each for point in plot.points for each in (point.value, point.low, point.high) if each is not None]
    values = Axis(ends + [0.0] * plot.zero, upwards=plot.kind != "intervals")
    across = None if plot.kind == "intervals" else Axis([point.x or 0 for point in plot.points], plot.log_x)
    series: dict[str, list[dict[str, Any]]] = {point.series: [] for point in plot.points}
    for name, value, low, high, x in plot.points:
        span = None if low is None or high is None else (values.at(low), values.at(high))
        text = (
            f"{value:.4g}" + f" ({low or 0:.4g} to {high or 0:.4g})" * bool(span) + f" at {x or 0:.4g}" * bool(across)
        )
        series[name].append({"at": values.at(value), "span": span, "x": across and across.at(x or 0), "text": text})
    return {
        "series": series,
        "ticks": values.ticks(),
        "x_ticks": across.ticks() if across else [],
        "zero": values.at(0) if plot.zero else None,
    }


def _short(value: float) -> str:
    size, suffix = next((pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(value) >= pair[0]), (1, ""))
    return f"{value / size + 0:.4g}{suffix}"
