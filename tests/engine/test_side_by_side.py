import multiprocessing
import os
import signal
import subprocess
import sys

import pytest
import torch

import mmbench
import quick
from mmbench.engine.training import Training
from mmbench.side_by_side import can_fork, side_by_side

pytestmark = [pytest.mark.skipif(not can_fork(), reason="needs fork"), pytest.mark.usefixtures("shared_cache")]


@pytest.fixture
def trainings(monkeypatch, tmp_path):
    """With two threads on offer: each training's label, its threads, and whether it ran in a copy."""
    torch.set_num_threads(2)
    (path := tmp_path / "trainings").touch()
    parent, run = os.getpid(), Training.run

    def logged(self, label):
        with path.open("a") as file:
            print(label.removeprefix("Training "), torch.get_num_threads(), os.getpid() != parent, sep=";", file=file)
        return run(self, label)

    monkeypatch.setattr(Training, "run", logged)
    return lambda: sorted(path.read_text().splitlines())


@pytest.mark.parametrize("task", quick.FAMILIES)
def test_a_seed_scores_alike_alone_and_beside_others(task, trainings, tmp_path):
    method, settings = quick.METHODS[task], quick.settings(task)
    (together,) = mmbench.evaluate(method, task, seeds=[0, 1, 2], settings=settings)
    (alone,) = mmbench.evaluate(method, task, seeds=[1], settings=settings, db=tmp_path / "alone.db")
    assert alone["runs"][0]["training"]["loss"] == together["runs"][1]["training"]["loss"]
    assert quick.values(alone) == {name: values[1:2] for name, values in quick.values(together).items()}
    assert trainings() == [f"{method}, seed {each}" for each in ("0;1;True", "1;1;False", "1;1;True", "2;1;True")]
    assert torch.get_num_threads() == 2


def test_arms_still_share_weights_and_a_large_model_keeps_all_threads(trainings):
    settings = quick.settings("demo-retrieval", task_epochs=1)
    mmbench.evaluate(["gram", "gram:height", "gram:dam"], "demo-retrieval", seeds=[0, 1], settings=settings, force=True)
    assert trainings() == ["gram, seed 0;1;True", "gram, seed 1;1;True", *(f"gram:dam, seed {n};2;False" for n in "01")]


@pytest.mark.parametrize("fault", [lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: 1 / 0])
def test_a_run_whose_copy_fails_is_done_by_the_parent(fault, trainings, monkeypatch):
    parent, step = os.getpid(), Training._step
    monkeypatch.setattr(
        Training,
        "_step",
        lambda self, parts: fault() if self.trial.seed and os.getpid() != parent else step(self, parts),
    )
    (row,) = mmbench.evaluate("gramformer", "demo-fusion", seeds=[0, 1], settings=quick.settings("demo-fusion"))
    assert row["seeds"] == [0, 1] and trainings() == [
        f"gramformer, seed {n}" for n in ("0;1;True", "1;1;False", "1;1;True")
    ]


def test_a_pools_worker_runs_its_seeds_itself(trainings, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    mmbench.evaluate("gramformer", "demo-fusion", seeds=[0, 1], settings=quick.settings("demo-fusion"))
    assert trainings() == [f"gramformer, seed {n};1;False" for n in "01"]


def test_an_error_is_reported_as_it_is_for_one_seed(trainings, cli):
    failed = cli("eval --method gramformer", quick.words("demo-fusion", method_lr=1e30), code=1)
    assert "seed 0: the" in failed.stderr and "not finite" in failed.stderr and not mmbench.results()


@pytest.mark.parametrize(("count", "cores"), [(2, 8), (5, 2), (9, 4)])
def test_every_input_is_answered_once_and_a_group_in_order(count, cores):
    groups = [[(group, place) for place in range(1 + group % 3)] for group in range(count)]
    found = list(side_by_side(lambda each: (sum(each), os.getpid()), groups, cores))
    for group in groups:
        own = [(each, result) for each, result in found if each in group]
        assert own == [(each, (sum(each), own[0][1][1])) for each in group]
    assert len({pid for _, (_, pid) in found}) == count


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_no_copy_outlives_its_parent(how):
    code = (
        "import os, signal, time; from mmbench.side_by_side import side_by_side\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "list(side_by_side(lambda _: (os.write(1, b'%d\\n' % os.getpid()), time.sleep(600)), [[0], [1], [2]], 3))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert len({int(parent.stdout.readline()) for _ in range(3)}) == 3
        parent.send_signal(how)
        assert parent.communicate(timeout=60)[0] == b""  # the pipe ends only when every copy has
