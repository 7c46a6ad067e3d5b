"""docs/tutorial.md, in a virtual environment of its own that borrows this one's packages."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from mmbench.scaffold import FAMILIES

BLOCKS = re.findall(r"```sh\n(.*?)```", (Path(__file__).parents[1] / "docs/tutorial.md").read_text(), re.DOTALL)


def follow(blocks, family, folder):
    venv.create(folder / "env", symlinks=True)
    libraries = next((folder / "env/lib").glob("*/site-packages"))
    (libraries / "borrowed.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    for name in ("pip", "mmbench"):
        (script := folder / "env/bin" / name).write_text(f'#!/bin/sh\nexec python -m {name} "$@"\n')
        script.chmod(0o755)
    # pip reads "no" here as: use the hatchling that is installed, and download none.
    environment = {
        "FAMILY": family,
        "PATH": f"{folder / 'env/bin'}:{os.environ['PATH']}",
        "PIP_NO_BUILD_ISOLATION": "no",
    }
    done = subprocess.run(
        ["bash", "-ec", "\n".join(blocks)], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "fusion"])
def test_a_stranger_gets_a_row_in_each_family(family, tmp_path, shared_cache):
    text = follow(BLOCKS[:2], family, tmp_path)
    assert text.count("passed: shapes") == 2 and re.search(r"\n- +mine .*\d ±", text.rpartition("(synthetic, dev")[2])
    assert sum(len(path.read_text().splitlines()) for path in (tmp_path / "mine/mmbench_mine").glob("*.py")) < 40


@pytest.mark.latex
def test_the_whole_guide_ends_in_a_compiled_table_with_a_plot(tmp_path, shared_cache):
    text = follow([*BLOCKS, "python -m pytest mine", "pdftotext -layout paper.pdf -"], "fusion", tmp_path)
    assert "mine:additive: accuracy differs by" in text and "1 passed" in text
    assert (
        re.search(r"Majority class +24\.0†.*Sum and product +9\d\.\d ± ", text, re.DOTALL)
        and "accuracy with its 95% interval" in text
    )


@pytest.mark.parametrize(
    ("name", "message"), [("a b", "cannot name"), ("lmf", "installed"), ("gram", "installed"), ("x", "not empty")]
)
def test_a_name_or_folder_in_use_is_refused(name, message, cli, tmp_path):
    (tmp_path / "notes.txt").touch()
    assert message in cli("new-plugin --family fusion --output", tmp_path, Path(name), code=2).stderr


def test_the_scaffold_imports_no_torch_when_it_is_discovered(cli, tmp_path):
    for family in FAMILIES:
        cli(f"new-plugin My_{family} --family {family} --output", tmp_path / family)
    modules = ", ".join(f"mmbench_my_{family.replace('-', '_')}" for family in FAMILIES)
    paths = os.pathsep.join(str(tmp_path / family) for family in FAMILIES)
    code = f"import sys, {modules}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": paths}, check=True)
