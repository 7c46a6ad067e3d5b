"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "leaderboards/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """The arguments of every `mmbench` line, with any that are shown as optional."""
    shell = "\n".join(blocks(page, "sh") + re.findall(r"^ {4}(.*)", page.read_text(), re.M))
    return re.findall(r"^mmbench (.*)", re.sub(r"\\\n|[][]", " ", shell), re.M)
