import json
import shutil
from pathlib import Path
from typing import Any, get_args

import click
from rich.filesize import decimal

from mmbench.storage.hashing import read_memo
from mmbench.storage.locations import CacheSection, cache_folder, cache_root


@click.group("cache", invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """Show what the cache holds. It lives in $MMBENCH_CACHE, else in ~/.cache/mmbench."""
    if ctx.invoked_subcommand:
        return
    contents: list[dict[str, Any]] = [
        {"section": "features", "name": _features_name(about), "bytes": _size(folder), **about}
        for folder, about in _feature_folders().items()
    ]
    contents += [
        {"section": "datasets", "name": folder.name, "bytes": _size(folder)}
        for folder in sorted(cache_folder("datasets").glob("[!.]*"))
    ]
    total = sum(_size(cache_folder(section)) for section in get_args(CacheSection))
    if as_json:
        click.echo(json.dumps({"path": str(cache_root()), "bytes": total, "contents": contents}, indent=2))
        return
    click.echo(f"{cache_root()} holds {decimal(total)}")
    for item in contents:
        click.echo(f"{decimal(item['bytes']):>10}  {item['section']}  {item['name']}")


@command.command()
@click.option("--backbone", metavar="NAME", help="Only this model's features, named as `mmbench cache` shows it.")
@click.option("--all", "everything", is_flag=True, help="Also unpacked datasets, and what is remembered of files.")
def clear(backbone: str | None, everything: bool) -> None:
    """Remove cached features. Results and trained weights are never touched."""
    if backbone and everything:
        raise click.UsageError("Give --backbone or --all, not both.")
    if backbone:
        folders = [folder for folder, about in _feature_folders().items() if about.get("backbone") == backbone]
        if not folders:
            raise click.UsageError(f"No features of {backbone!r} are cached. `mmbench cache` shows the names.")
    else:
        folders = list(map(cache_folder, get_args(CacheSection))) if everything else [cache_folder("features")]
    freed = sum(map(_size, folders))
    for folder in filter(Path.exists, folders):
        shutil.rmtree(folder)
    click.echo(f"Removed {decimal(freed)}")


def _feature_folders() -> dict[Path, dict[str, Any]]:
    abouts = {folder: read_memo(folder / "about.json") for folder in cache_folder("features").glob("*/")}
    return dict(sorted(abouts.items(), key=lambda pair: _features_name(pair[1])))


def _features_name(about: dict[str, Any]) -> str:
    words = [about.get(key, "?") for key in ("backbone", "input", "output", "precision")]
    return " ".join(words + [f"{key}={value}" for key, value in about.get("preprocessing", {}).items() if value])


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
