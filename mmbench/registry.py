"""Finds plugins by entry point. A broken one is reported and left out; the others still work."""

import functools
from collections.abc import Callable, Iterable
from importlib.metadata import entry_points
from typing import Any

import pluggy

from mmbench import builtin, hookspecs
from mmbench.console import note
from mmbench.errors import UsageError, unknown
from mmbench.specs import BackboneSpec, CommandSpec, MethodSpec, Spec, TaskSpec

_HOOKS: dict[str, type[Spec]] = {
    "mmbench_methods": MethodSpec,
    "mmbench_tasks": TaskSpec,
    "mmbench_backbones": BackboneSpec,
    "mmbench_commands": CommandSpec,
}


class Registry:
    def __init__(self, plugins: Iterable[tuple[str, Callable[[], object]]]) -> None:
        """`plugins` gives each plugin's name and a function that imports it. Earlier ones keep their names."""
        self.problems: list[str] = []
        self._specs: dict[tuple[type[Spec], str | None, str], Spec] = {}
        for name, load in plugins:
            try:
                offered = _offered_by(load())
            except (Exception, SystemExit) as error:
                self.problems.append(f"Plugin {name!r} is broken and was left out: {type(error).__name__}: {error}")
                continue
            for kind, spec in offered:
                key = (kind, spec.family if isinstance(spec, MethodSpec) else None, spec.name)
                if self._specs.setdefault(key, spec) is not spec:
                    self.problems.append(f"Plugin {name!r} offers {spec.name!r}, a name in use; that was left out.")

    def all[S: Spec](self, kind: type[S]) -> list[S]:
        return [spec for spec in self._specs.values() if isinstance(spec, kind)]

    def task(self, name: str) -> TaskSpec:
        tasks = {spec.name: spec for spec in self.all(TaskSpec)}
        if name not in tasks:
            raise unknown("task", name, tasks)
        return tasks[name]

    def method(self, name: str, family: str) -> MethodSpec:
        by_family = {spec.family: spec for spec in self.all(MethodSpec) if spec.name == name}
        if family in by_family:
            return by_family[family]
        if by_family:
            raise UsageError(f"{name!r} is a {' and '.join(by_family)} method, but this is a {family} task.")
        raise unknown("method", name, (spec.name for spec in self.all(MethodSpec) if spec.family == family))


def _offered_by(plugin: object) -> list[tuple[type[Spec], Spec]]:
    # A manager for each plugin, so that one which fails halfway leaves nothing behind.
    manager = pluggy.PluginManager("mmbench")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    manager.check_pending()
    offered: list[tuple[type[Spec], Any]] = [
        (kind, spec) for hook, kind in _HOOKS.items() for specs in getattr(manager.hook, hook)() for spec in specs
    ]
    for kind, spec in offered:
        if not isinstance(spec, kind):
            raise TypeError(f"a hook returned {spec!r} where a {kind.__name__} belongs")
    return offered


@functools.cache
def installed() -> Registry:
    """The built-ins, then the plugins in our own wheel, then everyone else's."""
    points = sorted(entry_points(group="mmbench"), key=lambda p: (p.dist is None or p.dist.name != "mmbench", p.name))
    registry = Registry([("builtin", lambda: builtin), *((point.name, point.load) for point in points)])
    for problem in registry.problems:
        note(problem)
    return registry
