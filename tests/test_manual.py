"""The manual's links lead somewhere, and its commands and TOML files are ones that mmbench takes."""

import re
import runpy
import shlex

import click
import pytest

from manual import PAGES, ROOT, blocks, commands
from mmbench import registry
from mmbench.cli import main
from mmbench.engine.choices import check_settings, choose
from mmbench.engine.option_files import with_option_file
from mmbench.engine.request import by_scope
from mmbench.sweep.suite import read_suite


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)}


def toml_of(page, tmp_path):
    (path := tmp_path / "manual.toml").write_text(blocks(page, "toml")[0])
    return path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for line in commands(page):
        words = shlex.split(line, comments=True)
        command, context = main, click.Context(main, resilient_parsing=True)
        while isinstance(command, click.Group) and words and (inner := command.get_command(context, words[0])):
            command, words = inner, words[1:]
        command = command.commands["run"] if command.name == "sweep" else command
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert command is not main and {word for word in words if word.startswith("--")} <= known, line


def test_the_toml_examples_are_taken(tmp_path, cli):
    assert with_option_file(toml_of("docs/runs.md", tmp_path), {})["settings"] == {"task.epochs": 5, "method.lr": 0.001}
    assert cli("sweep --dry-run", toml_of("docs/clusters.md", tmp_path)).stdout.count("0 of 6 runs stored") == 3
    cli("import", ROOT / "leaderboards/results/msrvtt")
    assert "†" in cli("table --format markdown", toml_of("docs/tables.md", tmp_path)).stdout


@pytest.mark.parametrize("path", sorted(ROOT.glob("leaderboards/suites/**/*.toml")), ids=lambda path: path.name)
def test_every_committed_suite_names_what_is_installed(path, tmp_path):
    for step in read_suite(path, tmp_path, tmp_path / "unused.db").steps:
        task, settings = registry.installed().task(step.request.task), by_scope(step.request.settings)
        check_settings(choose(step.request.methods, task.family, registry.installed(), False), settings["method"])
        assert task.options.parse("task", settings["task"])


def test_the_catalogue_is_that_of_the_registry():
    made = runpy.run_path(str(ROOT / "ci/build_catalogue.py"))["catalogue"]()
    assert (ROOT / "docs/catalogue.md").read_text() == f"{made}\n" and "| gram | retrieval |" in made
