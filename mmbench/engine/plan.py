"""From a request to the runs that are still missing. No model is loaded and torch is not imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmbench import registry
from mmbench.backbones.resolve import Backbone
from mmbench.engine.checkpoints import Wanted, find_trained
from mmbench.engine.choices import Choice, MethodLike, check_settings, choose, for_modalities, paper_recipe, source_hash
from mmbench.engine.interfaces import Task
from mmbench.engine.jobs import Job, checkpoint_conditions, checkpoint_job, training_conditions, training_job
from mmbench.errors import NotApplicable, UsageError, some_of, unknown
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.records import Protocol, Row
from mmbench.leaderboard.store import Store
from mmbench.options import BackboneOptions
from mmbench.specs import BackboneSpec, TaskSpec
from mmbench.storage.hashing import among
from mmbench.storage.locations import data_path, database_path

DEFAULT_SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Request:
    methods: Sequence[MethodLike]
    task: str | TaskSpec
    data: str | Path | None = None
    backbone: str | Path | None = None
    seeds: Sequence[int] | None = None
    settings: Mapping[str, Any] | None = None
    limit: int | None = None
    db: str | Path | None = None
    force: bool = False
    with_arms: bool = False
    recipe: str | None = None
    checkpoints: Sequence[str | Path] = ()


@dataclass(frozen=True)
class Plan:
    request: Request
    task: Task
    backbone: Backbone
    protocol: Protocol
    jobs: Sequence[Job]
    store: Store
    notes: Sequence[str]

    def pending(self) -> list[tuple[int, int]]:
        """The job index and seed of every run still to do."""
        return [
            (index, seed)
            for index, job in enumerate(self.jobs)
            for done in [set() if self.request.force else self._done(job)]
            for seed in job.seeds
            if seed not in done
        ]

    def rows(self) -> list[Row]:
        board = Board.stored(self.store, self.protocol, superseded=True)
        return board.rows_of([(job.entry, job.seeds) for job in self.jobs])

    def _done(self, job: Job) -> set[int]:
        if not job.checkpoints:
            return self.store.seeds(job.entry)
        # A checkpoint that was trained again may have other weights under the same name.
        scored = {(run.seed, run.details["checkpoint"]["checksum"]) for run in self.store.runs(job.entry)}
        return {seed for seed, kept in job.checkpoints.items() if (seed, kept.checksum) in scored}


def make_plan(request: Request) -> Plan:
    """Cheap checks come first: names and options, then the data. A request that fails creates no database."""
    plugins = registry.installed()
    spec = request.task if isinstance(request.task, TaskSpec) else plugins.task(request.task)
    settings = by_scope(request.settings or {})
    _check_numbers(request)
    if request.checkpoints:
        return _checkpoint_plan(request, spec, settings)
    choices = choose(request.methods, spec.family, plugins, request.with_arms)
    recipe = _recipe(request, spec, choices, settings)
    settings = {scope: values | settings[scope] for scope, values in by_scope(recipe).items()}
    check_settings(choices, settings["method"])
    for choice in choices:
        choice.options(settings["method"])
    task_options = spec.options.parse("task", {**spec.defaults, **settings["task"]})
    backbone_options = BackboneOptions.parse("backbone", settings["backbone"])
    named = request.backbone is not None
    reference = str(request.backbone or spec.backbone)
    backbone = Backbone(
        spec.pretrained_as.get(reference, reference), backbone_options, plugins.all(BackboneSpec), named
    )
    task = spec.load()(spec, task_options, _data(request, spec), request.limit)
    task.recipe = list(recipe)

    notes, runnable = [], []
    for choice in for_modalities(choices, task.modalities):
        options = choice.options(settings["method"])
        try:
            runnable.append((choice, options, training_conditions(choice, options, task, backbone)))
        except NotApplicable as reason:
            if not choice.optional:
                raise
            notes.append(f"Left out: {reason}")
    protocol = task.protocol([conditions for _, _, conditions in runnable])
    hashes = {choice.spec.name: source_hash(choice.spec) for choice in choices}
    published = by_scope(recipe)["method"]
    seeds = DEFAULT_SEEDS if request.seeds is None else request.seeds
    jobs = [
        training_job(choice, options, conditions, protocol, hashes[choice.spec.name], backbone, seeds, published)
        for choice, options, conditions in runnable
    ]
    store = Store(database_path(request.db))
    return Plan(request, task, backbone, protocol, jobs, store, [*task.notes, *notes])


def _checkpoint_plan(request: Request, spec: TaskSpec, settings: Mapping[str, Mapping[str, Any]]) -> Plan:
    if request.recipe:
        raise UsageError("--checkpoint scores weights that are already trained, so --recipe has no part in it.")
    task_options = spec.options.parse("task", {**spec.defaults, **settings["task"]})
    database = database_path(request.db)
    wanted = Wanted(
        request.checkpoints,
        database,
        request.methods,
        request.with_arms,
        settings["method"],
        request.seeds,
        request.backbone,
        settings["backbone"],
    )
    trained, backbone, notes = find_trained(wanted, registry.installed())
    check_settings([each.choice for each in trained], settings["method"])
    task = spec.load()(spec, task_options, _data(request, spec), request.limit)
    conditions = [checkpoint_conditions(each, task, backbone) for each in trained]
    protocol = task.protocol(conditions)
    # All trainings under one protocol have seen the same items.
    for kept in {kept.origin.protocol: kept for each in trained for kept in each.seeds.values()}.values():
        if kept.origin.protocol != protocol.key and (seen := among(task.test_hashes(), kept.seen())):
            raise UsageError(
                f"The checkpoint from {kept.origin.task} was trained or selected on {len(seen):,} of these test "
                f"items: {some_of(seen, 5)}. Its score here would mean nothing."
            )
    jobs = [
        checkpoint_job(each, own, protocol, source_hash(each.choice.spec))
        for each, own in zip(trained, conditions, strict=True)
    ]
    return Plan(request, task, backbone, protocol, jobs, Store(database), [*task.notes, *notes])


def by_scope(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    scopes: dict[str, dict[str, Any]] = {"task": {}, "method": {}, "backbone": {}}
    for name, value in settings.items():
        scope, _, key = name.partition(".")
        if scope not in scopes or not key:
            raise UsageError(f"The setting {name!r} must start with task., method. or backbone., as in task.frames.")
        scopes[scope][key.replace("-", "_")] = value
    return scopes


def _recipe(
    request: Request, spec: TaskSpec, choices: Sequence[Choice], settings: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """The settings that `--recipe` makes. The user's own come first."""
    if request.recipe is None:
        return {}
    if request.recipe != "paper":
        raise unknown("recipe", request.recipe, ["paper"])
    recipe = paper_recipe(choices, spec.name, spec.options.parse("task", {**spec.defaults, **settings["task"]}))
    given = {f"{scope}.{key}" for scope, values in settings.items() for key in values}
    return {name: value for name, value in recipe.items() if name not in given}


def _data(request: Request, spec: TaskSpec) -> Path | None:
    if spec.synthetic and request.data is not None:
        raise UsageError(f"{spec.name} generates its own data. Leave out --data.")
    return None if spec.synthetic else data_path(request.data, spec.name)


def _check_numbers(request: Request) -> None:
    seeds = list(DEFAULT_SEEDS if request.seeds is None else request.seeds)
    if not seeds or len(set(seeds)) < len(seeds) or not all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds):
        raise UsageError(f"Seeds must be different whole numbers from 0 to {2**32 - 1}, but got {seeds}.")
    if request.limit is not None and request.limit < 1:
        raise UsageError(f"The limit must be at least 1, but got {request.limit}.")
