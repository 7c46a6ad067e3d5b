"""`mmbench new-plugin`: an installable package with a working method, its control and a test."""

import re
from pathlib import Path

import jinja2

from mmbench import registry
from mmbench.errors import UsageError
from mmbench.specs import MethodSpec

# For each family: the demo task, and the class that its options extend.
FAMILIES = {
    "retrieval": ("demo-retrieval", "TrainingOptions"),
    "grounding": ("demo-grounding", "TrainingOptions"),
    "base-to-novel": ("demo-base-to-novel", "PromptOptions"),
    "fusion": ("demo-fusion", "FusionOptions"),
}


def write_plugin(name: str, family: str, folder: Path) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name) or len(name) > 60:
        raise UsageError(
            f"{name!r} cannot name a package. Use up to 60 letters and digits with - between, as in my-method."
        )
    package, specs = f"mmbench_{name.lower().replace('-', '_')}", registry.installed().all(MethodSpec)
    if any((spec.name, spec.family) == (name, family) or str(spec.target).startswith(f"{package}.") for spec in specs):
        raise UsageError(f"{name!r} is the name of an installed method or plugin. Choose another.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not empty. Name a new folder with --output.")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__), keep_trailing_newline=True, trim_blocks=True
    )
    # The ending keeps a name such as `none` or `retrieval-method` from meeting a keyword or an import.
    title = f"{re.sub('[-_]', '', name.title())}Model"
    words = {"name": name, "family": family, "package": package, "title": title}
    words |= dict(zip(("task", "options"), FAMILIES[family], strict=True))
    files = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        ".gitignore": "gitignore",
        f"{package}/__init__.py": "plugin.py",
        f"{package}/method.py": f"{family}.py",
        f"tests/test_{package}.py": "test.py",
    }
    for path, template in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(environment.get_template(f"{template}.jinja").render(words), encoding="utf-8")
