"""The tests that need a second device more than a fast one also run on a device that the CPU plays."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import quick


@pytest.mark.skipif(torch.__version__ < "2.13" or torch.cuda.is_available(), reason="torch's internals")
@pytest.mark.parametrize("chosen", ["every_method and fusion", "not (every_method and fusion)"])
def test_on_a_pretend_gpu(chosen, tmp_path, shared_cache, monkeypatch, cli):
    cli("eval --method zero-shot", quick.words("demo-base-to-novel"))  # pre-training tiny-shapes would be slow in there
    monkeypatch.setenv("MMBENCH_TEST_CACHE", os.environ["MMBENCH_CACHE"])
    files = [Path(__file__).with_name(name) for name in ("test_steps.py", "test_twins.py")]
    options = ["--pretend-gpu", "-k", chosen, "--basetemp", tmp_path, "-p", "no:cacheprovider", "--tb=short"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
