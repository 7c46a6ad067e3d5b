import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import builders
import mmbench
import quick
from mmbench.leaderboard.store import Store
from mmbench.storage.locations import cache_folder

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


# With seven test examples, and with fewer than there are processes. The towers run, so that their work is shared.
EVERY_FAMILY = """
import json, os, sys, mmbench

os.environ["MMBENCH_CACHE"] = sys.argv[1] + os.environ.get("GROUP_RANK", "0")  # each machine has its own
for method, task, settings in json.loads(sys.argv[3]):
    for limit in (7, 2):
        mmbench.evaluate(method, task, checkpoint=task, settings=settings, limit=limit, db=sys.argv[2])
"""


def test_every_family_scores_alike_on_one_two_and_three_processes_and_on_two_machines(tmp_path, shared_cache):
    (script := tmp_path / "score.py").write_text(EVERY_FAMILY)
    jobs = [(quick.METHODS[task], task, quick.settings(task, task_epochs=1)) for task in quick.FAMILIES]
    for method, task, settings in jobs:
        mmbench.evaluate(method, task, seeds=[0], settings=settings)

    def scores(name, *launches):
        for suffix in ("", ".weights"):
            (shutil.copytree if suffix else shutil.copy)(
                tmp_path / f"results.db{suffix}", tmp_path / f"{name}.db{suffix}"
            )
        for machine in range(len(launches)):  # so that no process generates the demos again
            (own := tmp_path / f"{name}{machine}").mkdir()
            (own / cache_folder("datasets").name).symlink_to(cache_folder("datasets"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            meeting = f"--main_process_ip 127.0.0.1 --main_process_port {probe.getsockname()[1]}"
        arguments = [str(each) for each in (script, tmp_path / name, tmp_path / f"{name}.db", json.dumps(jobs))]
        # Without GPUs, --multi_gpu starts CPU processes.
        launcher = f"-m accelerate.commands.launch --multi_gpu {meeting}"
        commands = [
            [sys.executable, *(f"{launcher} {launch}" if launch else "").split(), *arguments] for launch in launches
        ]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
        started = [subprocess.Popen(command, env=environment) for command in commands]
        assert [each.wait(300) for each in started] == [0] * len(started)
        store = Store(tmp_path / f"{name}.db")
        runs = [store.runs(store.entries(each)[0])[0] for each in store.protocols() if each.partial]
        assert len(runs) == 8
        return {run.details["hardware"]["processes"] for run in runs}, [
            s.values for r in runs for s in r.scores.values()
        ]

    _, alone = scores("one", "")
    machines = [f"--num_processes 2 --num_machines 2 --machine_rank {rank}" for rank in (0, 1)]
    for name, launches, count in (("three", ["--num_processes 3"], 3), ("machines", machines, 2)):
        processes, found = scores(name, *launches)
        assert processes == {count}
        for ours, theirs in zip(alone, found, strict=True):
            np.testing.assert_allclose(theirs, ours, atol=1e-3)  # in percent
