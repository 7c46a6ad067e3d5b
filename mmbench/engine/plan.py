"""From a request to the runs that are still missing. No model is loaded and torch is not imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmbench import registry
from mmbench.backbones.resolve import Backbone
from mmbench.engine import ENGINE_VERSION
from mmbench.engine.choices import Choice, MethodLike, check_settings, choose, for_modalities, paper_recipe, source_hash
from mmbench.engine.interfaces import Conditions, Task
from mmbench.errors import NotApplicable, UsageError, unknown
from mmbench.leaderboard.records import Entry, Protocol
from mmbench.leaderboard.rows import Row, make_row
from mmbench.leaderboard.store import Store
from mmbench.options import BackboneOptions, FitOptions, MethodOptions, Tuning
from mmbench.specs import BackboneSpec, MethodSpec, TaskSpec
from mmbench.storage.hashing import digest
from mmbench.storage.locations import data_path, database_path

DEFAULT_SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Request:
    methods: Sequence[MethodLike]
    task: str | TaskSpec
    data: str | Path | None = None
    backbone: str | Path | None = None
    seeds: Sequence[int] = DEFAULT_SEEDS
    settings: Mapping[str, Any] | None = None
    limit: int | None = None
    db: str | Path | None = None
    force: bool = False
    with_arms: bool = False
    recipe: str | None = None


@dataclass(frozen=True)
class Job:
    """One row of the result."""

    spec: MethodSpec
    options: MethodOptions
    conditions: Conditions
    entry: Entry
    seeds: Sequence[int]

    @property
    def training_options(self) -> MethodOptions:
        """The options under which its weights are trained: those that act only at test time are left alone."""
        fields = type(self.options).model_fields
        return self.options.model_copy(update={name: fields[name].default for name in self.spec.test_time})

    def weights_name(self, seed: int) -> str:
        entry, options = self.entry, self.training_options.model_dump(mode="json")
        key = digest(entry.protocol, entry.conditions, options, entry.source_hash, entry.engine_version)
        return f"{key}-seed{seed}.safetensors"


@dataclass(frozen=True)
class Plan:
    task: Task
    backbone: Backbone
    protocol: Protocol
    jobs: Sequence[Job]
    store: Store
    force: bool
    notes: Sequence[str]

    def pending(self) -> list[tuple[int, int]]:
        """The job index and seed of every run still to do."""
        return [
            (index, seed)
            for index, job in enumerate(self.jobs)
            for done in [set() if self.force else self.store.seeds(job.entry)]
            for seed in job.seeds
            if seed not in done
        ]

    def rows(self) -> list[Row]:
        return [make_row(self.store, self.protocol, job.entry, job.seeds) for job in self.jobs]


def make_plan(request: Request) -> Plan:
    """Cheap checks come first: names and options, then the data. A request that fails creates no database."""
    plugins = registry.installed()
    spec = request.task if isinstance(request.task, TaskSpec) else plugins.task(request.task)
    settings = _by_scope(request.settings or {})
    choices = choose(request.methods, spec.family, plugins, request.with_arms)
    recipe = _recipe(request, spec, choices, settings)
    settings = {scope: values | settings[scope] for scope, values in _by_scope(recipe).items()}
    check_settings(choices, settings["method"])
    for choice in choices:
        choice.options(settings["method"])
    task_options = spec.options.parse("task", {**spec.defaults, **settings["task"]})
    backbone_options = BackboneOptions.parse("backbone", settings["backbone"])
    _check_numbers(request)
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
            runnable.append((choice, options, _conditions(choice, options, task, backbone)))
        except NotApplicable as reason:
            if not choice.optional:
                raise
            notes.append(f"Left out: {reason}")
    protocol = task.protocol([conditions for _, _, conditions in runnable])
    hashes = {choice.spec.name: source_hash(choice.spec) for choice in choices}
    published = _by_scope(recipe)["method"]
    jobs = [
        _job(choice, options, conditions, protocol, hashes[choice.spec.name], backbone, request.seeds, published)
        for choice, options, conditions in runnable
    ]
    store = Store(database_path(request.db))
    return Plan(task, backbone, protocol, jobs, store, request.force, [*task.notes, *notes])


def _by_scope(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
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
    seeds = list(request.seeds)
    if not seeds or len(set(seeds)) < len(seeds) or not all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds):
        raise UsageError(f"Seeds must be different whole numbers from 0 to {2**32 - 1}, but got {seeds}.")
    if request.limit is not None and request.limit < 1:
        raise UsageError(f"The limit must be at least 1, but got {request.limit}.")


def _tuning(choice: Choice, options: MethodOptions, task: Task, backbone: Backbone) -> Tuning:
    asked: Any = getattr(options, "tuning", "auto")
    if asked != "auto":
        tuning = asked
    elif not isinstance(options, FitOptions) or task.budget is None:
        tuning = "zero-shot"
    else:
        from_scratch = hasattr(options, "tuning") and not backbone.main.pretrained
        tuning = "full" if from_scratch and task.uses_backbone(backbone, "full") else "heads"
    if tuning in ("lora", "full") and not task.uses_backbone(backbone, tuning):
        raise UsageError(f"method.tuning={tuning} trains a text encoder, but this data has features and no raw text.")
    if task.budget is None and (tuning != "zero-shot" or options.needs().training):
        tuned = "" if tuning == "zero-shot" else f" with method.tuning={tuning}"
        raise NotApplicable(f"{choice.name}{tuned} needs training data, and there is none here. See --data.")
    if tuning == "zero-shot" and options.needs().training:
        raise NotApplicable(f"{choice.name} has to be trained, so method.tuning cannot be zero-shot.")
    if tuning == "lora" and not backbone.main.pretrained:
        raise UsageError(f"LoRA adapts pretrained weights, and {backbone.main.name} has none. Use method.tuning=full.")
    return tuning


def _conditions(choice: Choice, options: MethodOptions, task: Task, backbone: Backbone) -> Conditions:
    tuning = _tuning(choice, options, task, backbone)
    towers, preprocessing = task.inputs(backbone, tuning, choice.modalities)
    if len(towers) < (fewest := options.needs().modalities):
        raise NotApplicable(f"{choice.name} needs at least {fewest} modalities, but has only {', '.join(towers)}.")
    others = {tower: backbone.provider(tower) for tower in towers.values() if tower and not backbone.aligned(tower)}
    used = task.uses_backbone(backbone, tuning)
    return Conditions(
        backbone=backbone.main.name if used else "",
        revision=backbone.main.revision if used else "",
        encoders={tower: {"backbone": other.name, "revision": other.revision} for tower, other in others.items()},
        precision=backbone.options.precision,
        tuning=tuning,
        modalities=list(towers),
        preprocessing=preprocessing,
        rerank=options.needs().rerank,
    )


def _job(
    choice: Choice,
    asked: MethodOptions,
    conditions: Conditions,
    protocol: Protocol,
    code: str,
    backbone: Backbone,
    seeds: Sequence[int],
    recipe: Mapping[str, Any],
) -> Job:
    options, default = (
        o.resolved(conditions.tuning, backbone.main.pretrained) for o in (asked, choice.options(recipe))
    )
    values, defaults = options.model_dump(mode="json"), default.model_dump(mode="json")
    deterministic = conditions.tuning == "zero-shot" if choice.spec.deterministic is None else choice.spec.deterministic
    entry = Entry(
        protocol=protocol.key,
        method=choice.name,
        conditions=conditions.as_dict(),
        options=values,
        changed={
            key: value for key, value in values.items() if key in asked.model_fields_set and value != defaults[key]
        },
        source_hash=code,
        engine_version=ENGINE_VERSION,
        deterministic=deterministic,
    )
    return Job(choice.spec, options, conditions, entry, (0,) if deterministic else sorted(seeds))
