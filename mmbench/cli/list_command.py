import json
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from mmbench import registry
from mmbench.errors import unknown
from mmbench.options import BackboneOptions, Options
from mmbench.specs import BackboneSpec, MethodSpec, Spec, TaskSpec

_KINDS: dict[str, type[Spec]] = {"methods": MethodSpec, "tasks": TaskSpec, "backbones": BackboneSpec}
_COLUMNS = {
    "methods": ("name", "family", "arms", "description"),
    "tasks": ("name", "family", "description"),
    "backbones": ("name", "default_model", "description"),
}


@click.command("list")
@click.argument("kind", type=click.Choice(list(_KINDS)), required=False)
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every option.")
def command(kind: str | None, name: str | None, as_json: bool) -> None:
    """List methods, tasks and backbones. With a NAME, show its options and arms."""
    specs = {each: registry.installed().all(_KINDS[each]) for each in ([kind] if kind else _KINDS)}
    listing = {each: [_describe(s) for s in found if name in (None, s.name)] for each, found in specs.items()}
    if kind and name and not listing[kind]:
        raise unknown(kind.removesuffix("s"), name, (spec.name for spec in specs[kind]))
    if as_json:
        click.echo(json.dumps(listing[kind] if kind else listing, indent=2))
        return
    for each, records in listing.items():
        _print(_COLUMNS[each], [[record[column] for column in _COLUMNS[each]] for record in records])
        for record in records if name else ():
            if arms := record.get("arms"):
                _print(("arm", "description"), [[f"{name}:{arm}", text] for arm, text in arms.items()])
            if options := record["options"]:
                lines = [[f"{each[:-1]}.{key}", o["default"], o["description"]] for key, o in options.items()]
                _print(("option", "default", "description"), lines)


def _describe(spec: Spec) -> dict[str, Any]:
    record: dict[str, Any] = {"name": spec.name, "description": spec.description}
    if isinstance(spec, MethodSpec):
        arms = {arm.name: arm.description for arm in spec.arms}
        arms |= {"MODALITY": "That modality alone; the bare name runs each in turn"} if spec.reads == "each" else {}
        record |= {"family": spec.family, "citation": spec.citation, "arms": arms, "options": _options(spec.options)}
    elif isinstance(spec, TaskSpec):
        record |= {"family": spec.family, "citation": spec.citation, "version": spec.version}
        record |= {"synthetic": spec.synthetic, "options": _options(spec.options, **spec.defaults)}
    elif isinstance(spec, BackboneSpec):
        record |= {"towers": spec.towers, "default_model": spec.default_model, "options": _options(BackboneOptions)}
    return record


def _options(options: type[Options], /, **defaults: Any) -> dict[str, dict[str, Any]]:
    return {
        key: {
            "default": None if field.is_required() else defaults.get(key, field.get_default(call_default_factory=True)),
            "description": field.description or "",
        }
        for key, field in options.model_fields.items()
    }


def _print(header: tuple[str, ...], lines: list[list[Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, no_wrap=index == 0, overflow="fold")
    for line in lines:
        table.add_row(*("" if c is None else ", ".join(c) if isinstance(c, dict) else str(c) for c in line))
    Console(markup=False, highlight=False, emoji=False).print(table, "")
