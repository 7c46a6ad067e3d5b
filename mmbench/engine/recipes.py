"""`--recipe paper`: a method's published settings, and all in which a run still departs from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmbench.engine.choices import Choice
from mmbench.engine.request import Request, by_scope
from mmbench.errors import UsageError, unknown
from mmbench.leaderboard.cells import as_text, same_value
from mmbench.leaderboard.records import Row
from mmbench.leaderboard.reported import reported_rows
from mmbench.options import FitOptions
from mmbench.specs import TaskSpec

_ENCODERS = ("backbone.text", "backbone.image", "backbone.audio")


@dataclass(frozen=True)
class Recipe:
    method: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)  # those that the user left alone
    backbone: str | None = None
    departures: Sequence[str] = ()

    def beside(self, row: Row) -> Row:
        """The row, with the figures that its paper reports for this task."""
        if row["method"].partition(":")[0] != self.method:
            return row
        reported = [
            each for each in reported_rows() if (each["stands_for"], each["task"]) == (row["method"], row["task"])
        ]
        ours = [*row["deviations"], *["the data is synthetic"] * row["synthetic"]]
        ours += ["it is a partial or development run"] * row["partial"]
        return row | {"recipe": {"reported": reported, "departures": [*self.departures, *ours]}}


def recipe_for(request: Request, task: TaskSpec, choices: Sequence[Choice]) -> Recipe:
    """That of the paper which all the chosen methods come from. One that is not trained fits any."""
    if request.recipe is None:
        return Recipe()
    if request.recipe != "paper":
        raise unknown("recipe", request.recipe, ["paper"])
    trained = {choice.spec.name: choice.spec for choice in choices if issubclass(choice.spec.options, FitOptions)}
    if len(trained) != 1 or not (spec := next(iter(trained.values()))).recipe:
        lacking = [name for name, spec in trained.items() if not spec.recipe]
        raise UsageError(
            f"mmbench knows no published recipe for {', '.join(lacking) or 'these methods together'}. "
            "--recipe paper takes one trained method at a time, since each paper's budget is a protocol of its own."
        )
    scopes = by_scope(request.settings or {})
    settings = dict(spec.recipe(task.name, task.options.parse("task", {**task.defaults, **scopes["task"]})))
    departures, backbone = list(spec.departures), settings.pop("backbone", None)
    if backbone and request.backbone not in (None, backbone):
        published = " and ".join([backbone, *(settings.pop(name) for name in _ENCODERS if name in settings)])
        departures.append(f"another backbone stands in for {published}")
    given = {f"{scope}.{key}": value for scope, values in scopes.items() for key, value in values.items()}
    for name in [name for name in settings if name in given and not same_value(given[name], settings[name])]:
        departures.append(f"{name} is {as_text(given[name])}, not {as_text(settings.pop(name))}")
    return Recipe(spec.name, settings, backbone, departures)
