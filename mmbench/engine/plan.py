"""From a request to the runs that are still missing. No model is loaded and torch is not imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mmbench import registry
from mmbench.backbones.resolve import Backbone
from mmbench.engine.checkpoints import Trained, Wanted, find_trained, refuse_leaks
from mmbench.engine.choices import Choice, check_settings, choose, for_modalities, source_hash, with_stored
from mmbench.engine.interfaces import Budget, Conditions, Task
from mmbench.engine.jobs import Job, checkpoint_conditions, checkpoint_job, training_conditions, training_job
from mmbench.engine.recipes import Recipe, recipe_for
from mmbench.engine.request import DEFAULT_SEEDS, Request, by_scope
from mmbench.errors import NotApplicable, UsageError
from mmbench.garbage import without_collecting
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.records import Protocol, Row, slug
from mmbench.leaderboard.store import Store
from mmbench.options import BackboneOptions
from mmbench.specs import BackboneSpec, TaskSpec
from mmbench.storage.locations import data_path, database_path

Scopes = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Plan:
    request: Request
    task: Task
    backbone: Backbone
    protocol: Protocol
    jobs: Sequence[Job]
    store: Store
    notes: Sequence[str]
    recipe: Recipe = field(default_factory=Recipe)

    @property
    def budget(self) -> Budget | None:
        return self.task.budget and replace(self.task.budget, max_steps=self.request.max_steps)

    @property
    def reads_results(self) -> bool:
        """Whether the request may name something in the database, as a checkpoint or by a tag."""
        known = {job.spec.name for job in self.jobs}
        named = {each.partition(":")[0] for each in self.request.methods if isinstance(each, str)}
        return bool(self.request.checkpoints or self.request.init_from or named - known)

    def pending(self) -> list[tuple[int, int]]:
        """The job index and seed of every run still to do."""
        return [
            (index, seed)
            for index, job in enumerate(self.jobs)
            for done in [set() if self.request.force else self.done(job)]
            for seed in job.seeds
            if seed not in done or ((path := self.predictions_path(job, seed)) and not path.exists())
        ]

    def predictions_path(self, job: Job, seed: int) -> Path | None:
        if self.request.predictions is None:
            return None
        name = f"{slug(job.entry.method)}-{job.entry.key[:8]}-seed{seed}{self.task.answers().suffix}"
        return Path(self.request.predictions).expanduser() / name

    def rows(self) -> list[Row]:
        board = Board.stored(self.store, self.protocol, superseded=True)
        return list(map(self.recipe.beside, board.rows_of([(job.entry, job.seeds) for job in self.jobs])))

    def done(self, job: Job) -> set[int]:
        if not job.checkpoints:
            return self.store.seeds(job.entry)
        # A checkpoint that was trained again may have other weights under the same name.
        scored = {(seed, own["checkpoint"]["checksum"]) for seed, own in self.store.details(job.entry).items()}
        return {seed for seed, kept in job.checkpoints.items() if (seed, kept.checksum) in scored}


@without_collecting()
def make_plan(request: Request) -> Plan:
    """Cheap checks come first: names and options, then the data. A request that fails creates no database."""
    plugins, spec = registry.installed(), task_spec(request)
    settings, database = by_scope(request.settings or {}), database_path(request.db)
    request.check()
    if request.checkpoints:
        return _checkpoint_plan(request, spec, settings)
    starts: dict[str, Trained] = {}
    if request.init_from:
        trained, backbone, notes = find_trained(_wanted(request, settings), plugins)
        starts = {each.choice.name: each for each in trained}
        choices = [each.to_fine_tune(spec) for each in trained]
    else:
        methods, notes = with_stored(request.methods, plugins, database), []
        choices = choose(methods, spec.family, plugins, request.with_arms)
    recipe = recipe_for(request, spec, choices)
    published = by_scope(recipe.settings)
    settings = {scope: published[scope] | own for scope, own in settings.items()}
    check_settings(choices, settings["method"])
    for choice in choices:
        choice.options(settings["method"])
    if not starts:
        reference = str(request.backbone or recipe.backbone or spec.backbone)
        options = BackboneOptions.parse("backbone", settings["backbone"])
        named = (request.backbone or recipe.backbone) is not None
        backbone = Backbone(spec.pretrained_as.get(reference, reference), options, plugins.all(BackboneSpec), named)
    task = open_task(request, spec, settings["task"])
    task.recipe = list(recipe.settings)

    runnable: list[tuple[Choice, Conditions]] = []
    for choice in for_modalities(choices, task.modalities):
        asked = choice.options(settings["method"])
        try:
            runnable.append((choice, training_conditions(choice, asked, task, backbone, starts.get(choice.name))))
        except NotApplicable as reason:
            if not choice.optional:
                raise
            notes.append(f"Left out: {reason}")
    protocol = protocol_of(request, task, [conditions for _, conditions in runnable])
    refuse_leaks(starts.values(), task, protocol)
    hashes, jobs = {choice.spec.name: source_hash(choice.spec) for choice in choices}, {}
    for choice, conditions in runnable:
        start = starts.get(choice.name)
        seeds = request.seeds or (list(start.seeds) if start and len(start.seeds) > 1 else DEFAULT_SEEDS)
        asked, code = choice.options(settings["method"]), hashes[choice.spec.name]
        job = training_job(choice, asked, conditions, protocol, code, backbone, seeds, published["method"])
        jobs[job.entry.key] = replace(job, checkpoints=start.for_seeds(seeds)) if start else job
    return Plan(request, task, backbone, protocol, [*jobs.values()], Store(database), [*task.notes, *notes], recipe)


def task_spec(request: Request) -> TaskSpec:
    return request.task if isinstance(request.task, TaskSpec) else registry.installed().task(request.task)


def read_task(request: Request, spec: TaskSpec, settings: Mapping[str, Any]) -> Task:
    options = spec.options.parse("task", {**spec.defaults, **settings})
    if spec.synthetic and request.data is not None:
        raise UsageError(f"{spec.name} generates its own data. Leave out --data.")
    data = None if spec.synthetic else data_path(request.data, spec.name)
    return spec.load()(spec, options, Path(spec.prepare(data)) if spec.prepare else data, request.limit)


def open_task(request: Request, spec: TaskSpec, settings: Mapping[str, Any]) -> Task:
    task = read_task(request, spec, settings)
    task.arrange()
    if _validates(request, task):
        task.test_on_validation()
    return task


def protocol_of(request: Request, task: Task, conditions: Sequence[Conditions]) -> Protocol:
    """A paper's recipe is a protocol of its own. So is a run that is cut short or scored on validation data."""
    protocol = task.protocol(conditions)
    identity = dict(protocol.identity)
    if task.recipe and "budget" in identity:
        identity["budget"] = identity["budget"] | {"recipe": "paper"}
    marks: dict[str, Any] = {"split": "val"} if _validates(request, task) else {}
    marks |= {"training_steps": request.max_steps} if request.max_steps and task.budget else {}
    if marks:
        identity |= {"setting": identity.get("setting", {}) | marks, "development": True}
    return replace(protocol, partial=protocol.partial or bool(marks), identity=identity)


def _validates(request: Request, task: Task) -> bool:
    return request.split == "val" or (request.split is None and bool(request.max_steps and task.budget))


def _wanted(request: Request, settings: Scopes) -> Wanted:
    """In fine-tuning, the method's settings and the seeds are those of the new training, and choose nothing."""
    references, database = request.checkpoints or request.init_from, database_path(request.db)
    wanted = Wanted(
        references, database, request.methods, request.with_arms, None, None, request.backbone, settings["backbone"]
    )
    return replace(wanted, settings=settings["method"], seeds=request.seeds) if request.checkpoints else wanted


def _checkpoint_plan(request: Request, spec: TaskSpec, settings: Scopes) -> Plan:
    trained, backbone, notes = find_trained(_wanted(request, settings), registry.installed())
    check_settings([each.choice for each in trained], settings["method"])
    task = open_task(request, spec, settings["task"])
    conditions = [checkpoint_conditions(each, task, backbone) for each in trained]
    protocol = protocol_of(request, task, conditions)
    refuse_leaks(trained, task, protocol)
    jobs = [
        checkpoint_job(each, own, protocol, source_hash(each.choice.spec))
        for each, own in zip(trained, conditions, strict=True)
    ]
    return Plan(request, task, backbone, protocol, jobs, Store(database_path(request.db)), [*task.notes, *notes])
