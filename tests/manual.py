"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "leaderboards/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell_lines(page):
    """Those of its `sh` and indented blocks, in the page's order, with any arguments that are shown as optional."""
    found = re.findall(r"^```(\w*)\n(.*?)^```|^ {4}([^\n]*\n)", page.read_text(), re.DOTALL | re.MULTILINE)
    shell = "".join(block if language == "sh" else indented for language, block, indented in found)
    return re.sub(r"\\\n|[][]", " ", shell).splitlines()


def commands(page):
    """The arguments of every `mmbench` line."""
    return [line.removeprefix("mmbench ") for line in shell_lines(page) if line.startswith("mmbench ")]
