"""Carries out a plan's missing runs, storing each as soon as it is finished."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext
from importlib import import_module

import torch

from mmbench.console import note
from mmbench.engine.jobs import Job
from mmbench.engine.plan import Plan
from mmbench.engine.runner import Runner, label_of, running, runtime_for
from mmbench.garbage import without_collecting
from mmbench.leaderboard.cells import format_score
from mmbench.leaderboard.records import Run
from mmbench.leaderboard.reducers import reduce_scores
from mmbench.side_by_side import can_fork, side_by_side

Pending = tuple[Job, int]  # with a seed


def execute(plan: Plan, wanted: Sequence[tuple[int, int]], keep: Callable[[Job, Run], None]) -> None:
    """`wanted` has each run's job index and seed. `keep` stores a run, and only the main process calls it."""
    runtime = runtime_for(plan)
    pending = [(plan.jobs[index], seed) for index, seed in runtime.from_main(wanted)]
    if not pending:
        return
    shown = set(plan.task.notes)
    with running(plan, runtime, [job for job, _ in pending]) as runner, closing(_finished(runner, pending)) as runs:
        for (job, seed), run in runs:
            for message in run.details["notes"]:
                if message not in shown:
                    note(message)
            shown.update(run.details["notes"])
            if runtime.is_main:
                keep(job, run)
            runner.saves(job, seed).discard()
            note(f"{label_of(job, seed)}: {_summary(run, plan.protocol.main_metric)}")


def encode_features(plan: Plan, wanted: Sequence[tuple[int, int]]) -> None:
    """Fill the cache with what these runs will read, which setting them up does."""
    runtime = runtime_for(plan)
    if not (pending := [(plan.jobs[index], seed) for index, seed in runtime.from_main(wanted)]):
        return
    with running(plan, runtime, [job for job, _ in pending]) as runner:
        for job, seed in pending:
            if job.conditions.checkpoint:
                runner.ready(job, seed)
            else:
                runner.prepared(job, job.options, seed)
            runner.free_models()


def _finished(runner: Runner, pending: Sequence[Pending]) -> Generator[tuple[Pending, Run]]:
    """Small runs first, side by side. They have one thread either way, so none depends on what else is asked for."""
    left = {(job.entry.key, seed): (job, seed) for job, seed in pending}
    small = {job.entry.key for job in {job.entry.key: job for job, _ in pending}.values() if runner.is_small(job)}
    groups = defaultdict(list)  # of the runs that share their weights
    for job, seed in pending:
        # A tracker's connection does not survive a fork, and a notebook's class may report to its notebook.
        if job.entry.key in small and isinstance(job.spec.target, str) and not runner.plan.request.log_with:
            groups[job.weights_name(seed)].append((job, seed))

    def in_copy(each: Pending) -> Run:
        runner.runtime.clock = time.process_time  # it may share a core for a while, which is not its cost
        return runner.run(*each)

    if len(groups) > 1 and can_fork():
        with without_collecting():
            import_module("torch._dynamo")  # every optimiser does, which would take each copy a second
        cores = torch.get_num_threads()
        with runner.runtime.one_thread():
            for (job, seed), run in side_by_side(in_copy, [*groups.values()], cores):
                runner.trained_now.add(job.weights_name(seed))
                yield left.pop((job.entry.key, seed)), run
    for job, seed in left.values():
        with runner.runtime.one_thread() if job.entry.key in small else nullcontext():
            yield (job, seed), runner.run(job, seed)


def _summary(run: Run, metric: str) -> str:
    scores, epoch = run.scores[metric], (run.details["training"] or {}).get("selected_epoch")
    kept = "" if epoch is None else f" at epoch {epoch}" if epoch else " untrained: no epoch did better in validation"
    return f"{metric} {format_score(metric, reduce_scores(scores.reducer, scores.values)) or 'not scored'}{kept}"
