"""Which runs of a suite can begin now. Others wait: for a search to end, or for the checkpoints that they name."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mmbench.engine.plan import Plan, make_plan
from mmbench.errors import MMBenchError, explained
from mmbench.options import TRAINABLE
from mmbench.sweep.suite import Step, settings_text
from mmbench.sweep.units import Unit, Work, trainings


@dataclass
class Standing:
    step: Step
    plans: list[Plan] = field(default_factory=list)  # the step's own, or until it has chosen, those of its search
    waits: str = ""
    error: str = ""
    chosen: str = ""

    @property
    def missing(self) -> int:
        return sum(len(plan.pending()) for plan in self.plans)

    @property
    def is_done(self) -> bool:
        return not (self.error or self.waits or self.missing)

    def describe(self) -> str:
        total = sum(len(job.seeds) for plan in self.plans for job in plan.jobs)
        words = [f"{total - self.missing} of {total} runs stored"] * bool(self.plans)
        words += filter(None, [self.chosen, self.waits, self.error and f"failed. {self.error}"])
        return f"{self.step.label}: {'; '.join(words)}"


def standings(steps: Sequence[Step], earlier: Sequence[Standing] = ()) -> list[Standing]:
    """Only a step that was waiting in `earlier` is planned again."""
    found: list[Standing] = []
    for number, step in enumerate(steps):
        standing = earlier[number] if earlier and not earlier[number].waits else Standing(step)
        if not (standing.plans or standing.error):
            try:
                _plan(standing, found)
            except Exception as error:  # a plugin's own fault must not end the sweep either
                standing.error = explained(error)
        found.append(standing)
    return found


def make_units(
    found: Sequence[Standing], root: Path, suite: Path, taken: Collection[tuple[str, int]]
) -> tuple[list[Unit], list[Unit]]:
    """Those that encode shared features, one for each dataset, and those that run. `taken` runs are left out."""
    by_data: dict[tuple[object, ...], list[Work]] = defaultdict(list)
    running, seen = [], set(taken)
    for plan in (plan for standing in found for plan in standing.plans):
        request, jobs = plan.request, plan.jobs
        pending = [(index, seed) for index, seed in plan.pending() if (jobs[index].entry.key, seed) not in seen]
        seen.update((jobs[index].entry.key, seed) for index, seed in pending)
        where = f" on {request.task}{settings_text(request.settings or {})}" + " (search)" * (request.split == "val")
        for label, runs in trainings(plan, pending):
            running.append(Unit.create(root, suite, label + where, [(request, runs)], reads_results=plan.reads_results))
        frozen = [(jobs[i].entry.key, seed) for i, seed in pending if _uses_cache(plan, i)]
        by_data[request.task, request.data] += [(request, frozen)] * bool(frozen)
    reads = any(plan.reads_results for standing in found for plan in standing.plans)
    encoding = [
        Unit.create(root, suite, f"features of {task}", work, encodes=True, reads_results=reads)
        for (task, _), work in by_data.items()
        if sum(len(runs) for _, runs in work) > 1
    ]
    return encoding, running


def _uses_cache(plan: Plan, index: int) -> bool:
    conditions = plan.jobs[index].conditions
    return bool(conditions.backbone or conditions.encoders) and conditions.weights_tuning not in TRAINABLE


def _plan(standing: Standing, before: Sequence[Standing]) -> None:
    step = standing.step
    if (step.request.checkpoints or step.request.init_from) and not all(each.is_done for each in before):
        standing.waits = "waits for the jobs above it, which may train its checkpoint"
        return
    best = {}
    if step.search:
        standing.plans = [make_plan(step.under(settings, split="val", with_arms=False)) for settings in step.search]
        if standing.missing:
            standing.waits = "these are its search, on validation data"
            return
        best = dict(max(zip(step.search, standing.plans, strict=True), key=lambda pair: _merit(pair[1]))[0])
        standing.chosen, standing.plans = f"validation chose{settings_text(best)}", []
    standing.plans = [make_plan(step.under(best))]


def _merit(plan: Plan) -> float:
    rows = plan.rows()
    if None in (means := [row["metrics"][row["main_metric"]]["mean"] for row in rows]):
        raise MMBenchError(f"{rows[0]['method']} has no {rows[0]['main_metric']} to choose its options by.")
    return sum(means) * (1 if rows[0]["higher_is_better"] else -1)
