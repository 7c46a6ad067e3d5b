"""Carries out a plan's missing runs, storing each as soon as it is finished."""

import time
from datetime import UTC, datetime
from typing import Any

import torch
from accelerate.utils import set_seed

from mmbench.console import note
from mmbench.engine import weights
from mmbench.engine.asked import asked_of
from mmbench.engine.interfaces import Session, Trial
from mmbench.engine.jobs import Job
from mmbench.engine.plan import Plan
from mmbench.engine.provenance import PeakMemory, hardware, package_versions
from mmbench.engine.training import train
from mmbench.errors import UsageError
from mmbench.leaderboard.cells import format_score
from mmbench.leaderboard.records import Run
from mmbench.leaderboard.reducers import reduce_scores
from mmbench.options import FitOptions, LoopOptions, MethodOptions
from mmbench.runtime import Runtime


def execute(plan: Plan) -> None:
    large = plan.task.runs_large_model(plan.backbone, [job.conditions for job in plan.jobs])
    runtime = Runtime(plan.backbone.options.precision, small_model=not large)
    pending = [(plan.jobs[index], seed) for index, seed in runtime.from_main(plan.pending())]
    if not pending:
        return
    for job, _ in pending:
        _check_method(job)
    known = len(plan.task.notes)
    session = plan.task.session(runtime, plan.backbone, [(job.conditions, job.options.needs()) for job, _ in pending])
    runner = Runner(plan, runtime, session)
    for job, seed in pending:
        run = runner.run(job, seed)
        for message in plan.task.notes[known:]:
            note(message)
        known = len(plan.task.notes)
        if runtime.is_main:
            plan.store.add(plan.protocol, job.entry, run)
        note(f"{_label(job, seed)}: {_summary(run, plan.protocol.main_metric)}")


class Runner:
    def __init__(self, plan: Plan, runtime: Runtime, session: Session) -> None:
        self.plan, self.runtime, self.session = plan, runtime, session
        self._trained_now: set[str] = set()
        self._machine = {"precision": runtime.precision, "hardware": hardware(runtime), "packages": package_versions()}

    def run(self, job: Job, seed: int) -> Run:
        with PeakMemory(self.runtime.device) as memory:
            if job.checkpoints:
                trial, training = self._restored(job, seed), None
            elif job.conditions.tuning == "zero-shot":
                trial, training = self._trial(job, job.options, seed), None
                self._prepare(trial)
            else:
                trial, training = self._trained(job, seed)
            started = time.perf_counter()
            set_seed(seed)  # so that reused weights give the same result as fresh ones
            trial.model.eval()
            with torch.no_grad():
                outcome = trial.test()
        details = {
            "training": training,
            "parameters": sum(p.numel() for p in trial.model.parameters() if p.requires_grad) if training else 0,
            "test_seconds": time.perf_counter() - started,
            "peak_memory_bytes": memory.peaks,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "notes": list(self.plan.task.notes),
            "request": asked_of(self.plan, job),
            **self._machine,
            **outcome.details,
            **{key: text for key, text in (("tag", self._tag(job)), ("caveat", job.spec.caveat)) if text},
        }
        if job.spec.control and job.entry.method == job.spec.name:
            details["control"] = f"{job.spec.name}:{job.spec.control}"
            if job.spec.other_controls:
                details["other_controls"] = [f"{job.spec.name}:{arm}" for arm in job.spec.other_controls]
        if kept := job.checkpoints.get(seed):
            details["checkpoint"] = {"weights": kept.path.name, "checksum": kept.checksum}
        return Run(seed, outcome.scores, outcome.diagnostics, details)

    def _trial(self, job: Job, options: MethodOptions, seed: int) -> Trial:
        set_seed(seed)
        trial = self.session.trial(job.spec.load(), options, job.conditions, seed)
        trial.model.to(self.runtime.device).eval()
        return trial

    def _tag(self, job: Job) -> str:
        return (
            job.spec.pretrained_tag if job.spec.pretrained_tag and self.plan.backbone.main.pretrained else job.spec.tag
        )

    def _restored(self, job: Job, seed: int) -> Trial:
        set_seed(seed)
        trial = self.session.restored(job.spec.load(), job.options, job.conditions, job.checkpoints[seed].origin)
        weights.restore_kept(trial.model.to(self.runtime.device), trial.towers, job.checkpoints[seed])
        return trial

    def _prepare(self, trial: Trial) -> None:
        with torch.no_grad():
            trial.prepare()

    def _trained(self, job: Job, seed: int) -> tuple[Trial, dict[str, Any]]:
        """A trial with selected weights: those of an earlier run that trained alike, or new ones."""
        path = self.plan.store.weights_folder / job.weights_name(seed)
        reusable = job.spec.test_time and (not self.plan.request.force or path.name in self._trained_now)
        kept = self.runtime.from_main(weights.load(path) if reusable and self.runtime.is_main else None)
        if kept is None:
            trial = self._trial(job, job.training_options, seed)
            started = time.perf_counter()
            self._prepare(trial)
            assert self.plan.task.budget is not None
            with PeakMemory(self.runtime.device) as memory:
                record = train(trial, self.runtime, self.plan.task.budget, f"Training {_label(job, seed)}")
            record |= {
                "seconds": time.perf_counter() - started,
                "peak_memory_bytes": memory.peaks,
                "weights": path.name,
            }
            kept = weights.snapshot(trial.model, trial.towers), record
            if self.runtime.is_main:
                keepsake = self.plan.task.keepsake(job.conditions, job.options.needs())
                about = keepsake and (
                    job.origin(self.plan.protocol.task, self.plan.backbone, seed, keepsake[0]),
                    keepsake[1],
                )
                weights.save(path, *kept, about)
            self._trained_now.add(path.name)
            if job.options == job.training_options:
                return trial, record
        trial = self._trial(job, job.options, seed)
        weights.restore(trial.model, trial.towers, kept[0])
        return trial, kept[1]


def _label(job: Job, seed: int) -> str:
    return job.entry.method if job.entry.deterministic else f"{job.entry.method}, seed {seed}"


def _summary(run: Run, metric: str) -> str:
    scores, epoch = run.scores[metric], (run.details["training"] or {}).get("selected_epoch")
    kept = "" if epoch is None else f" at epoch {epoch}" if epoch else " untrained: no epoch did better in validation"
    return f"{metric} {format_score(metric, reduce_scores(scores.reducer, scores.values)) or 'not scored'}{kept}"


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
