"""Every command of the manual that needs no outside data, page by page, on a demo task's smallest size."""

import re
import shlex
from pathlib import Path

import pytest

import manual
import quick

# Such a command reads a dataset or a model that is not generated here.
OUTSIDE = re.compile(r"--task (?!demo-|fusion --data own)|--only real|^(caption|describe-boxes|export-encoder|sweep)")
PAGES = [page for page in manual.PAGES if page.name != "tutorial.md"]  # test_tutorial.py follows that one


def runnable(page):
    return [line for line in manual.commands(page) if not OUTSIDE.search(line)]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda page: page.name)
def test_commands_run(page, cli, tmp_path, monkeypatch, shared_cache):
    monkeypatch.chdir(tmp_path)
    if not runnable(page)[0].startswith(("eval", "ablate")):  # the page takes it that `make demo` has run
        cli("eval --method gram --method gram:cosine --seeds 0,1", quick.words("demo-retrieval"))
    if page.name == "fusion-data.md":
        exec(manual.blocks(page, "python")[0], {})
    for line in runnable(page):
        words = [Path(word) if " " in word else word for word in shlex.split(line, comments=True)]
        if words[0] in ("eval", "ablate"):
            task = words[words.index("--task") + 1]
            small = quick.words(task, task_epochs=1) if task in quick.METHODS else "--set task.epochs=1"
            words += [small, "--seeds 0"]
        assert cli(*words).output.strip(), line


def test_the_python_example_of_the_command_page(capsys, shared_cache, monkeypatch):
    code = manual.blocks(manual.ROOT / "docs/cli.md", "python")[0]
    assert '{"task.epochs": 5}' in code
    exec(code.replace('{"task.epochs": 5}', repr(quick.settings("demo-retrieval"))), {})
    assert "'ci': [" in capsys.readouterr().out
