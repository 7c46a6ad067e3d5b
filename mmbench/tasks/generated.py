"""Where the demo tasks keep the files that they generate."""

from collections.abc import Callable
from pathlib import Path

from mmbench.specs import TaskSpec
from mmbench.storage.atomic import build_folder_once
from mmbench.storage.locations import cache_folder


def generated_folder(spec: TaskSpec, fill: Callable[[Path], None], *sizes: int) -> Path:
    name = f"{spec.name}-v{spec.version}-{'-'.join(map(str, sizes))}"
    return build_folder_once(cache_folder("datasets") / name, fill)
