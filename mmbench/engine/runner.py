"""One run: its model is built, trained or restored, and tested."""

import gc
import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import set_seed

from mmbench.engine import weights
from mmbench.engine.asked import asked_of
from mmbench.engine.interfaces import Outcome, Trial
from mmbench.engine.jobs import Job
from mmbench.engine.plan import Plan
from mmbench.engine.provenance import PeakMemory, git_state, hardware, package_versions
from mmbench.engine.resuming import Saves
from mmbench.engine.run_log import Diverged, RunLog
from mmbench.engine.training import Training
from mmbench.errors import UsageError, some_of
from mmbench.leaderboard.records import Run
from mmbench.options import FitOptions, LoopOptions, MethodOptions
from mmbench.runtime import Runtime


def runtime_for(plan: Plan) -> Runtime:
    large = plan.task.runs_large_model(plan.backbone, [job.conditions for job in plan.jobs])
    return Runtime(plan.backbone.options.precision, small_model=not large)


@contextmanager
def running(plan: Plan, runtime: Runtime, jobs: Sequence[Job]) -> Iterator[Runner]:
    """Setting a runner up already encodes, so that must be repeatable too."""
    with runtime.in_force():
        runner = Runner(plan, runtime, jobs)
        try:
            yield runner
        finally:
            runner.free_models()


class Runner:
    def __init__(self, plan: Plan, runtime: Runtime, jobs: Sequence[Job]) -> None:
        for job in jobs:
            _check_method(job)
        self.plan, self.runtime = plan, runtime
        self.session = plan.task.session(
            runtime, plan.backbone, [(job.conditions, job.options.needs()) for job in jobs]
        )
        self.trained_now: set[str] = set()
        self._packages = package_versions()
        self._trials: list[Trial] = []

    def free_models(self) -> None:
        """End every trial so far. Its weights would crowd the next run, and count towards that one's peak memory."""
        watched = [weakref.ref(weight) for trial in self._trials for weight in trial.model.parameters()]
        while self._trials:
            vars(self._trials.pop()).clear()  # a trial and its model refer to each other
        # A search takes longer than many a small run, so it is left for methods with cycles of their own.
        if any(weight() is not None for weight in watched):
            gc.collect()

    def is_small(self, job: Job) -> bool:
        """Whether it is trained on a CPU whose other threads would only wait for the first."""
        plan, runtime, conditions = self.plan, self.runtime, job.conditions
        if not (runtime.on_cpu and runtime.processes == 1 and torch.get_num_threads() > 1):
            return False
        if conditions.encoders or plan.task.runs_large_model(plan.backbone, [conditions]):
            return False
        trains = conditions.tuning != "zero-shot" and isinstance(job.options, LoopOptions)
        small = trains and self.built(job, job.training_options, job.seeds[0]).is_small
        self.free_models()
        return small

    def run(self, job: Job, seed: int) -> Run:
        plan, wanted = self.plan, self.plan.predictions_path(job, seed)
        self.free_models()
        with PeakMemory(self.runtime.device) as memory:
            trial, training = self.ready(job, seed)
            started = self.runtime.clock()
            outcome = self.test(trial, seed, keep_outputs=wanted is not None)
        details = {
            "training": training,
            "parameters": sum(p.numel() for p in trial.model.parameters() if p.requires_grad) if training else 0,
            "test_seconds": self.runtime.clock() - started,
            "peak_memory_bytes": memory.peaks,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "notes": list(plan.task.notes),
            "request": asked_of(plan, job),
            "precision": self.runtime.precision,
            "hardware": hardware(self.runtime),
            "packages": self._packages,
            **outcome.details,
        }
        tag = job.spec.pretrained_tag if job.spec.pretrained_tag and plan.backbone.main.pretrained else job.spec.tag
        optional: dict[str, Any] = {"tag": tag, "caveat": job.spec.caveat, "git": git_state(job.spec.load())}
        if job.spec.control and job.entry.method == job.spec.name:
            main, *others = (f"{job.spec.name}:{arm}" for arm in (job.spec.control, *job.spec.other_controls))
            optional |= {"control": main, "other_controls": others}
        if kept := job.checkpoints.get(seed):
            details["checkpoint"] = {"weights": kept.path.name, "checksum": kept.checksum}
        if wanted and self.runtime.is_main:
            plan.task.answers().write(wanted, outcome.outputs)
        diagnostics = {name: value for name, value in outcome.diagnostics.items() if math.isfinite(value)}
        return Run(seed, outcome.scores, diagnostics, details | {key: each for key, each in optional.items() if each})

    def ready(self, job: Job, seed: int) -> tuple[Trial, dict[str, Any] | None]:
        """A trial that only the test is left for, and the record of any training."""
        if job.conditions.checkpoint:
            set_seed(seed)
            trial = self.session.restored(job.spec.load(), job.options, job.conditions, job.checkpoints[seed].origin)
            self._trials.append(trial)
            weights.restore_kept(trial.model.to(self.runtime.device), trial.towers, job.checkpoints[seed])
            return trial, None
        if job.conditions.tuning == "zero-shot":
            return self.prepared(job, job.options, seed), None
        return self._trained(job, seed)

    def test(self, trial: Trial, seed: int, keep_outputs: bool) -> Outcome:
        set_seed(seed)  # so that reused weights give the same result as fresh ones
        trial.model.eval()
        trial.keeps_outputs = keep_outputs
        with torch.no_grad():
            return trial.test()

    def built(self, job: Job, options: MethodOptions, seed: int) -> Trial:
        set_seed(seed)
        trial = self.session.trial(job.spec.load(), options, job.conditions, seed)
        self._trials.append(trial)
        trial.model.to(self.runtime.device).eval()
        return trial

    def prepared(self, job: Job, options: MethodOptions, seed: int) -> Trial:
        trial = self.built(job, options, seed)
        with torch.no_grad():
            trial.prepare()
        if job.conditions.init:
            for fate, names in weights.start_from(trial.model, trial.towers, job.checkpoints[seed]).items():
                self.plan.task.note(f"{job.entry.method}: these weights {fate}: {some_of(names, 6)}.")
        return trial

    def saves(self, job: Job, seed: int) -> Saves:
        return Saves(self._weights_path(job, seed).with_suffix(".resume"), self.runtime, self.plan.request.save_every)

    def _weights_path(self, job: Job, seed: int) -> Path:
        return self.plan.store.weights_folder / job.weights_name(seed)

    def _trained(self, job: Job, seed: int) -> tuple[Trial, dict[str, Any]]:
        """A trial with selected weights: those of an earlier run that trained alike, or new ones."""
        path = self._weights_path(job, seed)
        kept = self.runtime.from_main(self._kept_weights(job, seed, path) if self.runtime.is_main else None)
        if kept is None:
            trial = self.prepared(job, job.training_options, seed)
            record = self._train(trial, job, seed, path)
            kept = weights.snapshot(trial.model, trial.towers), record
            self._keep(path, *kept, trial, job, seed)
            self.trained_now.add(path.name)
            if job.options == job.training_options:
                return trial, record
        trial = self.built(job, job.options, seed)
        weights.restore(trial.model, trial.towers, kept[0])
        return trial, kept[1]

    def _kept_weights(self, job: Job, seed: int, path: Path) -> tuple[weights.State, dict[str, Any]] | None:
        """They serve the arms that differ only in the test, and a stored run that is repeated for its predictions."""
        if self.plan.request.force and path.name not in self.trained_now:
            return None
        return weights.load(path) if job.spec.test_time or seed in self.plan.done(job) else None

    def _train(self, trial: Trial, job: Job, seed: int, path: Path) -> dict[str, Any]:
        plan, runtime, saves = self.plan, self.runtime, self.saves(job, seed)
        assert plan.budget is not None
        if plan.request.force:
            saves.discard()
        log_path = plan.store.logs_folder / f"{path.stem}.jsonl"
        about = {"task": plan.protocol.task, "method": job.entry.method, "seed": seed, **job.entry.options}
        with closing(RunLog(log_path if runtime.is_main else None, plan.request.log_with, about)) as log:
            # A class that is in no package has a new entry each time, so nothing could ever go on from its state.
            packaged = isinstance(job.spec.target, str)
            training = Training(trial, runtime, plan.budget, log, saves if packaged else None, plan.request.accumulate)
            try:
                with PeakMemory(runtime.device) as memory:
                    record = training.run(f"Training {label_of(job, seed)}")
            except Diverged as error:
                at, last_good = training.position, path.with_suffix(".last-good.safetensors")
                self._keep(last_good, at.last_good, {}, trial, job, seed)
                runtime.accelerator.wait_for_everyone()  # the first process to fail has the others killed
                where = f"The weights after epoch {len(at.loss)} are in {last_good}, and the log is {log_path}."
                raise Diverged(f"{error}\n{where}") from None
        return record | {"peak_memory_bytes": memory.peaks, "weights": path.name, "log": log_path.name}

    def _keep(
        self, path: Path, state: weights.State, record: dict[str, Any], trial: Trial, job: Job, seed: int
    ) -> None:
        if self.runtime.is_main:
            keepsake = trial.keepsake()
            about = keepsake and job.about_weights(self.plan.protocol.task, self.plan.backbone, seed, *keepsake)
            weights.save(path, state, record, about)


def label_of(job: Job, seed: int) -> str:
    return job.entry.method if job.entry.deterministic else f"{job.entry.method}, seed {seed}"


def _check_method(job: Job) -> None:
    """A method whose options and class disagree would be scored untrained without anyone noticing."""
    method, options = job.spec.load(), job.options
    if getattr(method, "family", None) != job.spec.family:
        raise UsageError(f"{job.spec.name} must be a subclass of the method class of the {job.spec.family} family.")
    declared = "loss" if isinstance(options, LoopOptions) else "fit" if isinstance(options, FitOptions) else None
    defined = [name for name in ("loss", "fit") if method.defines(name)]
    if defined != ([declared] if declared else []):
        raise UsageError(
            f"{job.spec.name} defines {' and '.join(defined) or 'neither loss nor fit'}, unlike its options. "
            "A method with `loss` needs TrainingOptions, one with `fit` FitOptions, and one with neither MethodOptions."
        )
