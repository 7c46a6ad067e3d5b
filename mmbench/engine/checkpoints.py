"""`--checkpoint` and `--init-from`: from files, or a name in the database, to each chosen method's weights."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmbench.backbones.resolve import FROM_SCRATCH, Backbone
from mmbench.engine.choices import Choice, MethodLike, choose
from mmbench.engine.interfaces import Task
from mmbench.engine.origin import Kept, Origin
from mmbench.errors import UsageError, some_of
from mmbench.leaderboard.records import Protocol, starts_key
from mmbench.leaderboard.store import Store
from mmbench.options import BackboneOptions, LoopOptions, MethodOptions
from mmbench.registry import Registry
from mmbench.specs import BackboneSpec, TaskSpec
from mmbench.storage.hashing import among, digest

_OF_THE_OPTIMISER = ("lr", "encoder_lr", "image_lr", "weight_decay", "warmup", "warmup_steps", "clip_norm")


@dataclass(frozen=True)
class Trained:
    """A method with the weights of its seeds."""

    choice: Choice
    options: MethodOptions
    seeds: Mapping[int, Kept]

    @property
    def origin(self) -> Origin:
        return next(iter(self.seeds.values())).origin

    @property
    def source(self) -> dict[str, Any]:
        """What a row says of where its weights came from."""
        return {key: getattr(self.origin, key) for key in ("task", "protocol", "tuning", "training")}

    def to_fine_tune(self, task: TaskSpec) -> Choice:
        """The same model. Its optimiser starts from the defaults."""
        choice, origin = self.choice, self.origin
        if origin.family != task.family:
            raise UsageError(f"A {origin.family} checkpoint cannot be fine-tuned on {task.name}, a {task.family} task.")
        if not isinstance(self.options, LoopOptions):
            raise UsageError(f"{choice.name} fits itself from nothing, so it cannot start from a checkpoint.")
        kept = {key: value for key, value in origin.options.items() if key not in _OF_THE_OPTIMISER}
        return replace(choice, preset=kept)

    def for_seeds(self, seeds: Sequence[int]) -> dict[int, Kept]:
        """Each seed starts from its own weights, or all from the only ones."""
        if len(self.seeds) == 1:
            return dict.fromkeys(seeds, next(iter(self.seeds.values())))
        if absent := set(seeds) - set(self.seeds):
            raise UsageError(
                f"The checkpoint of {self.choice.name} has the seeds {[*self.seeds]}, and no {min(absent)}."
            )
        return {seed: self.seeds[seed] for seed in seeds}


@dataclass(frozen=True)
class Wanted:
    references: Sequence[str | Path]
    database: Path
    methods: Sequence[MethodLike] = ()
    with_arms: bool = False
    settings: Mapping[str, Any] | None = None  # of the method
    seeds: Sequence[int] | None = None  # None for all that there are
    backbone: str | Path | None = None
    backbone_settings: Mapping[str, Any] | None = None


def find_trained(wanted: Wanted, plugins: Registry) -> tuple[list[Trained], Backbone, list[str]]:
    """The methods, the backbone that they were trained on, and notes on arms that have no weights."""
    found = list(dict.fromkeys(kept for reference in wanted.references for kept in _paths(reference, wanted)))
    candidates = [Kept.read(path) for path in found]
    names = list(dict.fromkeys(kept.origin.method for kept in candidates))
    if not wanted.methods and len(names) > 1:
        raise UsageError(f"That checkpoint has several methods. Name one with --method: {', '.join(names)}.")
    named = None
    if wanted.backbone is not None:
        named = _backbone(candidates[-1].origin, wanted, plugins).main.name.removesuffix(FROM_SCRATCH)
    trained, notes = [], []
    for choice in choose(wanted.methods or names, candidates[0].origin.family, plugins, wanted.with_arms):
        own = [kept for kept in candidates if kept.origin.method == choice.trained_as]
        if own:
            # A model's folder may have been renamed since, and then its hash alone decides.
            own = [kept for kept in own if kept.origin.backbone.removesuffix(FROM_SCRATCH) == named] or own
            trained.append(_select(choice, own, wanted))
        elif choice.optional:
            notes.append(f"Left out: the checkpoint has no {choice.name}.")
        else:
            raise UsageError(f"The checkpoint has no weights of {choice.name}, only of {', '.join(names)}.")
    backbone = _backbone(
        max((each.origin for each in trained), key=lambda origin: bool(origin.backbone)), wanted, plugins
    )
    for each in (each for each in trained if each.origin.backbone):
        others = {tower: backbone.provider(tower).revision for tower in each.origin.encoders}
        if each.origin.revision != backbone.main.revision or any(
            others[tower] != encoder["revision"] for tower, encoder in each.origin.encoders.items()
        ):
            raise UsageError(
                f"{each.choice.name} was trained on {each.origin.backbone} with the hash {each.origin.revision}, and "
                f"{backbone.main.name} or an encoder beside it differs. Give those very models with --backbone."
            )
    return trained, backbone, notes


def refuse_leaks(trained: Iterable[Trained], task: Task, protocol: Protocol) -> None:
    """Validation data chose every checkpoint's epoch, so only a development run may score on what was seen."""
    # Under its own protocol, a checkpoint has seen what any run there has.
    others = [kept for each in trained for kept in each.seeds.values() if kept.origin.protocol != protocol.key]
    hashes = task.test_hashes() if others and protocol.identity.get("setting", {}).get("split") != "val" else []
    for kept in others:
        if seen := among(hashes, kept.seen()):
            raise UsageError(
                f"The checkpoint from {kept.origin.task} was trained or selected on {len(seen):,} of these test "
                f"items: {some_of(seen, 5)}. Its score here would mean nothing."
            )


def _paths(reference: str | Path, wanted: Wanted) -> Iterator[Path]:
    """A file, or the weights of the runs that a task, a protocol or the start of an entry's key names. Oldest first."""
    name = str(reference)
    if isinstance(reference, Path) or name.endswith(".safetensors") or Path(name).expanduser().is_file():
        yield Path(name).expanduser()
        return
    if not wanted.database.is_file():
        raise UsageError(f"The checkpoint {name} is no file, and there is no database at {wanted.database}. See --db.")
    store, paths, tasks = Store(wanted.database), [], set()
    for protocol in store.protocols():
        for entry, _, _, tags in store.listed(protocol, superseded=True):
            if entry.conditions["tuning"] in ("zero-shot", "external"):
                continue
            tasks.add(protocol.task)
            if name in (protocol.task, protocol.key, *tags) or starts_key(name, entry.key):
                paths += store.weights_of(entry)
    if not paths:
        raise UsageError(
            f"The checkpoint {name} is no file, and nothing in {wanted.database} was trained under that task, protocol "
            f"or entry. Tasks with trained runs: {some_of(sorted(tasks)) or 'none'}."
        )
    # Weights that were deleted, or that an old version wrote, must not stand in the way of the others.
    yield from [path for path in paths if _readable(path)] or paths


def _readable(path: Path) -> bool:
    try:
        return bool(Kept.read(path))
    except UsageError:
        return False


def _select(choice: Choice, candidates: Sequence[Kept], wanted: Wanted) -> Trained:
    """The training that the user's settings describe. Of several that differ only in their code, the newest."""
    spec, asked = choice.spec, choice.options(wanted.settings or {})
    given = {key: value for key, value in asked.model_dump(mode="json").items() if key in asked.model_fields_set}
    training = {key: value for key, value in given.items() if key not in spec.test_time and value not in (None, "auto")}
    groups: dict[str, dict[int, Kept]] = defaultdict(dict)
    for kept in candidates:
        if all(kept.origin.options.get(key) == value for key, value in training.items()):
            groups[digest(kept.origin.protocol, kept.origin.training, kept.origin.options)][kept.origin.seed] = kept
    if not groups:
        settings = ", ".join(f"method.{key}={value}" for key, value in training.items())
        raise UsageError(f"The checkpoint has no {choice.name} that was trained with {settings}.")
    origins = {key: next(iter(seeds.values())).origin for key, seeds in groups.items()}
    plain = {key: origin for key, origin in origins.items() if set(origin.changed) <= set(training)} or origins
    # Otherwise a fine-tuning would make the name that it started from ambiguous.
    plain = {key: origin for key, origin in plain.items() if not origin.lineage} or plain
    newest = {_described(origin): key for key, origin in plain.items()}
    if len(newest) > 1:
        listing = some_of(newest, separator="\n  ")
        raise UsageError(
            f"The checkpoint has several trainings of {choice.name}:\n  {listing}\n"
            "Choose by its protocol or entry in --checkpoint, or by --backbone or --set."
        )
    seeds, origin = groups[key := next(iter(newest.values()))], origins[key]
    if absent := set(wanted.seeds or ()) - set(seeds):
        raise UsageError(f"The checkpoint of {choice.name} has the seeds {sorted(seeds)}, and no {min(absent)}.")
    options = spec.options.parse("method", origin.options | {key: given[key] for key in spec.test_time if key in given})
    return Trained(choice, options, {seed: seeds[seed] for seed in sorted(wanted.seeds or seeds)})


def _described(origin: Origin) -> str:
    settings = {"tuning": origin.tuning} | origin.inputs | {key: origin.options.get(key) for key in origin.changed}
    settings |= {"from": origin.lineage[-1]} if origin.lineage else {}
    return f"{origin.protocol} with {origin.backbone}: {', '.join(f'{key}={value}' for key, value in settings.items())}"


def _backbone(origin: Origin, wanted: Wanted, plugins: Registry) -> Backbone:
    settings = {tower: encoder["backbone"] for tower, encoder in origin.encoders.items()}
    settings["pretrained"] = str(not origin.backbone.endswith(FROM_SCRATCH))
    options = BackboneOptions.parse("backbone", settings | dict(wanted.backbone_settings or {}))
    specs, name = plugins.all(BackboneSpec), origin.backbone.removesuffix(FROM_SCRATCH)
    if wanted.backbone is None and origin.local:
        raise UsageError(f"The checkpoint was trained on a model in a folder called {name}. Give it with --backbone.")
    # A method that was trained without a backbone reads none, so any will do.
    return Backbone(str(wanted.backbone or name or "tiny"), options, specs, named=bool(name))
