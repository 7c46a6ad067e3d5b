"""Turns what the user named into methods with validated options."""

import importlib.util
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from mmbench.errors import UsageError, unknown
from mmbench.leaderboard.store import Store
from mmbench.options import TRAINABLE, FitOptions, MethodOptions
from mmbench.registry import Registry
from mmbench.specs import Arm, MethodSpec
from mmbench.storage.hashing import digest, file_digests


@dataclass(frozen=True)
class Choice:
    spec: MethodSpec
    arm: Arm | None = None
    optional: bool = False  # an arm that `ablate` added, and may leave out if it cannot run
    preset: Mapping[str, Any] = field(default_factory=dict)  # options of a stored run, which settings may change

    @property
    def name(self) -> str:
        return f"{self.spec.name}:{self.arm.name}" if self.arm else self.spec.name

    @property
    def trained_as(self) -> str:
        """Its name, without an arm that acts only in the test."""
        shares = self.arm and self.arm.options and set(self.arm.options) <= set(self.spec.test_time)
        return self.spec.name if shares else self.name

    @property
    def modalities(self) -> Sequence[str] | None:
        """The only ones that it reads, or None for the task's."""
        if self.spec.reads == "each" and self.arm:
            return [self.arm.name]
        return [] if self.spec.reads == "none" else None

    def options(self, settings: Mapping[str, Any]) -> MethodOptions:
        """The arm's options, with those of the user's settings that this method has."""
        options_class = self.spec.options
        own = {key: value for key, value in settings.items() if key in options_class.model_fields}
        asked = options_class.parse("method", {**self.preset, **own})
        options = options_class.parse("method", {**self.preset, **own} | dict(self.arm.options if self.arm else {}))
        for key in own:
            if getattr(asked, key) != getattr(options, key):
                raise UsageError(f"{self.name} fixes method.{key} at {getattr(options, key)}, so it cannot be set.")
        return options


MethodLike = str | type | MethodSpec | Choice


def with_stored(methods: Sequence[MethodLike], registry: Registry, database: Path) -> list[MethodLike]:
    """A tag or an id stands for that result's method, with its options."""
    names = {spec.name for spec in registry.all(MethodSpec)}

    def resolved(method: MethodLike) -> MethodLike:
        if not isinstance(method, str) or method.partition(":")[0] in names or not (store := Store.if_there(database)):
            return method
        found = {}
        for protocol, each in store.named(method):
            choice, entry = _choice(each.entry.method, protocol.family, registry), each.entry
            tuning = {"tuning": entry.options["tuning"]} if entry.options.get("tuning") in TRAINABLE else {}
            found[digest(entry.method, entry.changed, tuning)] = replace(choice, preset={**entry.changed, **tuning})
        if len(found) > 1:
            raise UsageError(f"{method!r} marks results with different methods or options. Name one by its id.")
        return next(iter(found.values()), method)

    return list(map(resolved, methods))


def choose(methods: Sequence[MethodLike], family: str, registry: Registry, with_arms: bool) -> list[Choice]:
    choices: dict[str, Choice] = {}
    for method in methods:
        choice = _choice(method, family, registry)
        arms = [replace(choice, arm=arm, optional=True) for arm in choice.spec.arms if with_arms and not choice.arm]
        for each in (choice, *arms):
            if choices.setdefault(digest(each.name, each.preset), each).spec.target != each.spec.target:
                raise UsageError(f"Two different methods are called {each.name!r}. Rename one.")
    if not choices:
        raise UsageError("Name at least one method, with --method.")
    return list(choices.values())


def for_modalities(choices: Sequence[Choice], modalities: Sequence[str]) -> list[Choice]:
    """Give a method that reads each modality alone its arms, which only the data can name."""
    expanded = []
    for choice in choices:
        each_alone = choice.spec.reads == "each"
        arms = [replace(choice, arm=Arm(name, {})) for name in modalities] if each_alone else [choice]
        if choice.arm and choice.name not in (each.name for each in arms):
            raise unknown("arm", choice.name, (each.name for each in arms))
        expanded += [choice] if choice.arm else arms
    return expanded


def check_settings(choices: Sequence[Choice], settings: Mapping[str, Any]) -> None:
    """A setting goes to every chosen method that has that option. At least one must."""
    known = {key for choice in choices for key in choice.spec.options.model_fields}
    for key in settings:
        if key not in known:
            raise unknown("option", f"method.{key}", (f"method.{name}" for name in known))


def source_hash(spec: MethodSpec) -> str:
    """A hash of the plugin's code, found without importing it."""
    if not isinstance(spec.target, str):
        # A class may depend on anything in its notebook, so none of its earlier runs can be trusted.
        return f"unpackaged-{uuid.uuid4().hex}"
    package = importlib.util.find_spec(spec.target.partition(":")[0].partition(".")[0])
    if package is None:
        raise UsageError(f"Cannot find {spec.target}, the code of {spec.name!r}. Repair its plugin.")
    files = {
        path: path.relative_to(folder).as_posix()
        for folder in package.submodule_search_locations or ()
        for path in Path(folder).rglob("*.py")
    } or {Path(package.origin or ""): ""}
    return digest(spec.target, sorted((files[path], value) for path, value in file_digests(files).items()))


def _choice(method: MethodLike, family: str, registry: Registry) -> Choice:
    if isinstance(method, str):
        name, colon, arm = method.partition(":")
        spec = registry.method(name, family)
        arms = {each.name: each for each in spec.arms}
        if colon and spec.reads == "each":
            return Choice(spec, Arm(arm.casefold(), {}))
        if colon and arm not in arms:
            raise unknown("arm", method, (f"{name}:{each}" for each in arms))
        return Choice(spec, arms.get(arm))
    if not isinstance(method, Choice):
        method = Choice(method if isinstance(method, MethodSpec) else _spec_of_class(method))
    if method.spec.family != family:
        raise UsageError(f"{method.spec.name!r} is a {method.spec.family} method, but this is a {family} task.")
    return method


def _spec_of_class(method: Any) -> MethodSpec:
    if not (isinstance(method, type) and hasattr(method, "family") and hasattr(method, "defines")):
        raise UsageError(
            f"{method!r} is not a method. Pass a name, a MethodSpec, or a subclass of a family's method "
            "class, such as RetrievalMethod: the class itself, since every seed builds its own instance."
        )
    trained = cast(Any, method).training_options
    options = trained if method.defines("loss") else FitOptions if method.defines("fit") else MethodOptions
    # Nothing says that this class draws no random numbers, so every seed runs.
    return MethodSpec(name=method.__name__, family=method.family, target=method, options=options, deterministic=False)
