import json
import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings

import box_builders
import builders
import caption_builders
from mmbench.cli import main

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--pretend-gpu", action="store_true", help="run tests marked gpu on a device that the CPU plays")
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--as-written", action="store_true", help="also run the tests marked as_written")


def pytest_configure(config):
    if config.getoption("--pretend-gpu"):
        import pretend_gpu

        pretend_gpu.install()


def pytest_collection_modifyitems(config, items):
    """Tests whose data or device is absent are deselected, never skipped one by one."""
    absent = set() if os.environ.get("MMBENCH_TEST_DATA") else {"reference", "realdata"}
    absent |= set() if torch.cuda.is_available() or config.getoption("--pretend-gpu") else {"gpu"}
    if not os.environ.get("MMBENCH_TEST_PROGRAMS"):  # CI sets it, so that a missing program fails there
        absent |= {
            mark for mark, program in (("browser", CHROMIUM), ("latex", shutil.which("pdflatex"))) if not program
        }
    absent |= set() if find_spec("timm") and find_spec("open_clip") else {"extras"}
    runs_triton = find_spec("triton") and (torch.cuda.is_available() or os.environ.get("TRITON_INTERPRET"))
    absent |= set() if runs_triton else {"triton"}
    absent |= {mark for mark in ("slow", "as_written") if not config.getoption(mark)}
    dropped = [item for item in items if absent & {mark.name for mark in item.iter_markers()}]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    torch.set_num_threads(1)  # or seeds would run side by side, out of a test's sight
    monkeypatch.setenv("MMBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MMBENCH_DB", str(tmp_path / "results.db"))
    monkeypatch.delenv("MMBENCH_DATA", raising=False)


@pytest.fixture
def shared_cache(tmp_path_factory, monkeypatch):
    """For tests that are not about the cache, so that demo data and `tiny-shapes` are made once."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "cache"
    monkeypatch.setenv("MMBENCH_CACHE", os.environ.get("MMBENCH_TEST_CACHE") or str(folder))


@pytest.fixture(scope="session")
def shared():
    return Path(os.environ["MMBENCH_TEST_DATA"]).absolute()


@pytest.fixture
def cli():
    """Run `mmbench WORDS` in this process. A string is split at spaces; anything else is one argument."""

    def run(*words, code=0):
        arguments = [part for word in words for part in (word.split() if isinstance(word, str) else [str(word)])]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def rows(cli):
    return lambda *words: json.loads(cli(*words, "--json").stdout)


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """A manifest of 16 training, 6 validation and 7 test clips, some without sound or a subtitle. Do not change it."""
    return builders.clip_manifest(tmp_path_factory.mktemp("clips"))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Folders of small random transformers models, by model type."""
    return builders.random_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def captioners(tmp_path_factory):
    """Folders of small random models that write text, by model type."""
    return caption_builders.random_captioners(tmp_path_factory.mktemp("captioners"))


@pytest.fixture(scope="session")
def captioned(tmp_path_factory):
    """A manifest of 12 training, 4 validation and 6 test pictures with three kinds of caption. Do not change it."""
    return caption_builders.caption_file(tmp_path_factory.mktemp("captioned"), {"train": 12, "val": 4, "test": 6})


@pytest.fixture(scope="session")
def box_models(tmp_path_factory, models):
    """`models`, and beside them OWL-ViT, convolutional networks and Qwen3."""
    return models | box_builders.random_models(tmp_path_factory.mktemp("box-models"), models["clip"])


@pytest.fixture(scope="session")
def refcoco(tmp_path_factory):
    """6 training and 7 test pictures in MDETR's layout, with three sentences each. Do not change it."""
    return box_builders.mdetr(tmp_path_factory.mktemp("refcoco") / "data")


@pytest.fixture
def typeset(tmp_path):
    """Compile LaTeX tables, and return the text of the PDF."""

    def run(body):
        packages = r"\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs,graphicx}"
        (tmp_path / "paper.tex").write_text(
            f"\\documentclass{{article}}{packages}\\begin{{document}}\n{body}\n\\end{{document}}"
        )
        for command in ("pdflatex -halt-on-error -no-shell-escape paper.tex", "pdftotext -layout paper.pdf"):
            done = subprocess.run(command.split(), cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
            assert done.returncode == 0, done.stdout[-2000:]
        return (tmp_path / "paper.txt").read_text()

    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def gpu():
    return torch.accelerator.current_accelerator()
