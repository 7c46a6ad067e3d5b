"""`mmbench check`: whether a method keeps the promises on which every stored number rests."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmbench import registry
from mmbench.console import silenced
from mmbench.engine import weights
from mmbench.engine.choices import MethodLike
from mmbench.engine.interfaces import Trial
from mmbench.engine.jobs import Job
from mmbench.engine.plan import Plan, make_plan
from mmbench.engine.request import Request
from mmbench.engine.resuming import Saves
from mmbench.engine.run_log import RunLog
from mmbench.engine.runner import Runner, running, runtime_for
from mmbench.engine.training import Training
from mmbench.errors import NotApplicable, UsageError, explained, unknown
from mmbench.options import LoopOptions
from mmbench.specs import MethodSpec, TaskSpec

Outputs = Mapping[str, np.ndarray]
_TOLERANCE = 1e-5  # of the largest output
_STATE = "Keep all that is learned or counted in parameters and buffers."


@dataclass(frozen=True)
class Finding:
    method: str
    task: str
    check: str
    fault: str | None = None

    @property
    def passed(self) -> bool:
        return self.fault is None


def check(
    method: MethodLike,
    *,
    family: str | None = None,
    backbone: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    debug: bool = False,
) -> list[Finding]:
    """Test a method, and all its arms unless one is named, on its family's demo data. Nothing is stored.

    With `debug`, an error in the method's code is raised, and not reported as a finding.
    """
    findings: list[Finding] = []
    with tempfile.TemporaryDirectory() as folder, silenced():
        for each in [family] if family else _families(method):
            plan = _quick_plan(method, each, backbone, settings or {}, Path(folder) / "check.db")
            with running(plan, runtime_for(plan), plan.jobs) as runner:
                for job in plan.jobs:
                    findings += _Checks(runner, job, debug).findings()
                    runner.free_models()
    return findings


def _families(method: Any) -> list[str]:
    if not isinstance(method, str):
        return [getattr(method, "family", "")]
    specs, name = registry.installed().all(MethodSpec), method.partition(":")[0]
    if families := [spec.family for spec in specs if spec.name == name]:
        return families
    raise unknown("method", name, (spec.name for spec in specs))


def _quick_plan(method: MethodLike, family: str, backbone: Any, settings: Mapping[str, Any], db: Path) -> Plan:
    """On the family's first demo task that suits the method."""
    refusal = UsageError(f"The family {family!r} has no demo task to check a method on.")
    for spec in registry.installed().all(TaskSpec):
        if spec.family == family and spec.quick is not None:
            # The last epoch is kept, since the best may be the untrained one, which would test little.
            own = {"epochs": 2, "select": "last"}
            own = {key: value for key, value in own.items() if key in spec.options.model_fields} | dict(spec.quick)
            quick = {f"task.{key}": value for key, value in own.items()} | {"backbone.precision": "fp32"}
            try:
                return make_plan(
                    Request([method], spec, None, backbone, [0], quick | dict(settings), db=db, with_arms=True)
                )
            except NotApplicable as reason:
                refusal = reason
    raise refusal


class _Interrupted(Exception):
    pass


class _SavesAndStops(Saves):
    step: int

    def is_due(self, step: int = 0) -> bool:
        return step == self.step

    def save(self, state: dict[str, Any]) -> None:
        super().save(state)
        raise _Interrupted


class _Checks:
    def __init__(self, runner: Runner, job: Job, debug: bool) -> None:
        self.runner, self.job, self._debug = runner, job, debug
        self._trains = job.conditions.tuning != "zero-shot"

    def findings(self) -> Iterator[Finding]:
        yield (first := self._finding("shapes", self._shapes))
        checks = {"finite values": self._finite, "same seed": self._repeats, "batch size and order": self._batches}
        checks |= {"any seed": self._needs_no_seed} if self.job.entry.deterministic else {}
        checks |= {"save and load": self._loads} if self._trains else {}
        checks |= {"resume": self._resumes} if self._trains and isinstance(self.job.options, LoopOptions) else {}
        yield from (self._finding(*each) for each in checks.items() if first.passed)

    def _finding(self, name: str, run: Callable[[], str | None]) -> Finding:
        try:
            fault = run()
        except Exception as error:
            if self._debug:
                raise
            fault = explained(error)
        return Finding(self.job.entry.method, self.runner.plan.protocol.task, name, fault)

    def _shapes(self) -> None:
        """Every family's test refuses outputs of the wrong shape."""
        self.trial = self._trained()
        self.outputs = self._tested(self.trial)

    def _finite(self) -> str | None:
        state = weights.snapshot(self.trial.model, self.trial.towers)
        if bad := [name for name, each in state.items() if each.isnan().any()]:
            return f"{bad[0]} holds NaN after training."
        given = {name: each for name, each in self.outputs.items() if each.ndim > 1 and name != "reranked"}
        # A row of NaN stands for no answer.
        answers = [each[~np.isnan(each).all(axis=-1)] for each in given.values()]
        fine = all(np.isfinite(each).all() for each in answers) and (not given or any(map(len, answers)))
        return None if fine else "Some outputs are NaN or infinite."

    def _repeats(self) -> str | None:
        advice = "Draw random numbers from torch's global generator, or from one seeded with context.seed."
        return self._differs(self._tested(self._trained()), f"in a second run with the same seed. {advice}")

    def _needs_no_seed(self) -> str | None:
        advice = "Give its MethodSpec deterministic=False."
        return self._differs(
            self._tested(self._trained(seed=1), seed=1), f"with another seed, yet it runs once. {advice}"
        )

    def _batches(self) -> str | None:
        advice = "In the test, a row's result must not depend on the others, nor on random numbers drawn for its batch."
        for size in (1, 3):
            self.runner.runtime.rebatch = size
            try:
                outputs = self._tested(self.trial)
            finally:
                self.runner.runtime.rebatch = None
            if fault := self._differs(outputs, f"in shuffled batches of {size}. {advice}"):
                return fault
        return None

    def _loads(self) -> str | None:
        path = self.runner.plan.store.weights_folder / "check.safetensors"
        weights.save(path, weights.snapshot(self.trial.model, self.trial.towers), {})
        trial, loaded = self.runner.built(self.job, self.job.options, 0), weights.load(path)
        assert loaded is not None
        weights.restore(trial.model, trial.towers, loaded[0])
        return self._differs(self._tested(trial), f"once the weights are saved and loaded. {_STATE}")

    def _resumes(self) -> str | None:
        saves = self.runner.saves(self.job, 0)
        stopping = _SavesAndStops(saves.path, self.runner.runtime, 0)
        stopping.step = self.trial.steps_per_epoch + 1
        with suppress(_Interrupted):
            self._trained(saves=stopping)
        outputs = self._tested(self._trained(saves=saves))
        saves.discard()
        return self._differs(outputs, f"if training is interrupted and goes on. {_STATE}")

    def _trained(self, seed: int = 0, saves: Saves | None = None) -> Trial:
        trial, budget = self.runner.prepared(self.job, self.job.options, seed), self.runner.plan.budget
        if self._trains and budget:
            Training(trial, self.runner.runtime, budget, RunLog(None), saves).run(self.job.entry.method)
        return trial

    def _tested(self, trial: Trial, seed: int = 0) -> Outputs:
        """A third party's family may give only its scores."""
        outcome = self.runner.test(trial, seed, keep_outputs=True)
        return outcome.outputs or {name: scores.values for name, scores in outcome.scores.items()}

    def _differs(self, found: Outputs, when: str) -> str | None:
        for name, first in self.outputs.items():
            # Near-ties may put other pairs on a shortlist.
            both = np.isfinite(first) & np.isfinite(found[name]) if name == "reranked" else np.ones(first.shape, bool)
            ours, theirs = (np.nan_to_num(each[both], nan=0, posinf=0, neginf=0) for each in (first, found[name]))
            if (gap := np.abs(ours - theirs).max(initial=0)) > _TOLERANCE * max(1, np.abs(ours).max(initial=0)):
                return f"Its outputs ({name}) differ by up to {gap:.2g} {when}"
        return None
