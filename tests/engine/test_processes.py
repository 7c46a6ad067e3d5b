import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import builders

# Plain SGD, because Adam would hide a gradient that is wrong by a constant factor.
ONE_SGD_STEP = """
import sys, torch, mmbench
from mmbench_gram.method import Gram
from mmbench_gram.options import GramOptions

class Stepped(Gram):
    def optimizer(self, towers, steps):
        optimizer = torch.optim.SGD([*self.parameters(), *towers], lr=0.1)
        return optimizer, torch.optim.lr_scheduler.ConstantLR(optimizer, 1.0)

settings = {"task.epochs": 1, "task.select": "last", "task.frames": 1, "method.matching": True,
            "method.matching_width": 64, "method.matching_skip": False}
spec = mmbench.MethodSpec(name="stepped", family="retrieval", target=Stepped, options=GramOptions)
mmbench.evaluate(spec, "retrieval", data=sys.argv[1], backbone="tiny", seeds=[0], settings=settings, db=sys.argv[2])
"""


def test_a_step_on_three_processes_has_the_gradient_of_the_joined_batch(manifest, tmp_path):
    (script := tmp_path / "step.py").write_text(ONE_SGD_STEP)
    launcher = "-m torch.distributed.run --nproc-per-node 3 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    weights = []
    for name, launch in (("one", ""), ("three", f"{launcher} --local-addr 127.0.0.1")):  # 16 rows do not divide by 3
        command = [sys.executable, *launch.split(), script, manifest, tmp_path / name]
        subprocess.run(command, check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
        (path,) = (tmp_path / f"{name}.weights").iterdir()
        weights.append(load_file(path))
    assert weights[0]["method.text_head.linear.weight"].abs().max() > 1e-3  # it started at zero
    torch.testing.assert_close(weights[1], weights[0], atol=1e-5, rtol=1e-4)


def test_two_processes_share_the_encoding_and_print_one_result(manifest, tmp_path, rows):
    command = "eval --method gram --method gram:height --method zero-shot --task retrieval --backbone tiny --seeds 0"
    command += " --set method.tuning=heads --set task.epochs=2 --set task.frames=1"
    result = builders.mmbench_process(*command.split(), "--data", manifest, "--processes", 2, "--json")
    assert result.returncode == 0, result.stderr
    shutil.rmtree(tmp_path / "cache")
    for two, one in zip(json.loads(result.stdout), rows(command, "--force --data", manifest), strict=True):
        assert two["runs"][0]["hardware"]["processes"] == 2 and two["entry"] == one["entry"]
        assert two["metrics"] == one["metrics"]
        assert two["diagnostics"] == pytest.approx(one["diagnostics"], abs=1e-4)
