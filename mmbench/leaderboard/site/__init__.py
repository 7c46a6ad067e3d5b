"""The leaderboard as one HTML file. It is whole without its script, which adds sorting, filters and navigation."""

import base64
import functools
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from mmbench.errors import UsageError
from mmbench.leaderboard.cells import as_text
from mmbench.leaderboard.records import Row
from mmbench.leaderboard.reported import reported_tables
from mmbench.leaderboard.site.drawing import drawn
from mmbench.leaderboard.site.sections import FAMILIES, Section
from mmbench.leaderboard.tables import groups
from mmbench.storage.atomic import write_atomically

_MARK = '<meta name="generator" content="mmbench">'


def write_site(rows: Sequence[Row], folder: Path, title: str) -> Path:
    path = folder / "index.html"
    if path.exists() and _MARK.encode() not in path.read_bytes():
        raise UsageError(f"{path} is some other page, and would be lost. Name another folder.")
    write_atomically(path, page(rows, title).encode())
    return path


def page(rows: Sequence[Row], title: str) -> str:
    sections = sorted(map(Section, groups(rows)), key=lambda section: section.first["partial"])
    real: dict[str, list[Section]] = defaultdict(list, {family: [] for family in FAMILIES})
    for section in sections:
        real[section.first["family"]] += [section] * (not section.first["synthetic"])
    quoted = {
        family: reported_tables([row for row in rows if row["reported"] and row["family"] == family]) for family in real
    }
    assets = {name: files(__name__).joinpath(f"page.{name}").read_text(encoding="utf-8") for name in ("css", "js")}
    return _template().render(
        title=title,
        mark=_MARK,
        real=real,
        synthetic=[section for section in sections if section.first["synthetic"]],
        quoted=quoted,
        families=FAMILIES,
        script_hash=base64.b64encode(hashlib.sha256(assets["js"].encode()).digest()).decode(),
        **assets,
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"drawn": drawn, "as_text": as_text}
    return environment.get_template("page.html")
