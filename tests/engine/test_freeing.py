"""No run holds on to an earlier one's weights, which would crowd a GPU and count towards its peak memory."""

import contextlib
import gc
import weakref
from importlib import import_module

import pytest
import torch

import mmbench
import quick
from mmbench.backbones import frozen
from mmbench.engine.run_log import Diverged
from mmbench.engine.runner import Runner
from mmbench.garbage import out_of_sight

pytestmark = pytest.mark.usefixtures("shared_cache")


class Weights(list):
    def watch(self, model):
        self.extend(weakref.ref(weight) for weight in model.parameters())

    @property
    def alive(self):
        return sum(weight() is not None for weight in self)


@pytest.fixture
def without_collector():
    import_module("torch._dynamo")  # the first optimiser does, which in torch 2.13 leaves its callers in a cycle
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def weights(monkeypatch, without_collector):
    """Those of every run so far. `met` has how many of them each run found still there."""
    weights, ready = Weights(), Runner.ready
    weights.met = []

    def watched(self, job, seed):
        weights.met.append(weights.alive)
        trial, record = ready(self, job, seed)
        weights.watch(trial.model)
        return trial, record

    monkeypatch.setattr(Runner, "ready", watched)
    return weights


@pytest.mark.parametrize(("task", "method"), quick.METHODS.items())
def test_built_in_methods_are_freed_without_a_search(task, method, weights, monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda: None)
    mmbench.evaluate(method, task, seeds=[0, 1], settings=quick.settings(task, task_epochs=1))
    assert weights and weights.met == [0, 0] and weights.alive == 0


def test_restored_models_are_freed(weights):
    (row,) = mmbench.evaluate("lmf", "demo-fusion", seeds=[0, 1], settings=quick.settings("demo-fusion"))
    mmbench.evaluate("lmf", "demo-fusion", checkpoint=row["entry"], settings=quick.settings("demo-fusion"))
    assert weights and weights.met == [0] * 4 and weights.alive == 0


class Circular(mmbench.FusionMethod):
    def __init__(self, options, context):
        super().__init__(options, context)
        self.head, self.reader = torch.nn.Linear(self.widths["text"], context.outputs), self.read

    def read(self, stream):
        return mmbench.ops.masked_mean(stream.values, stream.mask)

    def fuse(self, streams):
        return self.head(self.reader(streams["text"]))


def test_a_method_that_refers_to_itself_is_freed_too(weights):
    mmbench.evaluate(Circular, "demo-fusion", seeds=[0, 1], settings=quick.settings("demo-fusion"))
    assert weights and weights.met == [0, 0] and weights.alive == 0


def test_a_failed_run_is_freed_with_its_error(without_collector):
    weights = Weights()

    class Diverges(mmbench.FusionMethod):
        def __init__(self, options, context):
            super().__init__(options, context)
            self.head = torch.nn.Linear(self.widths["text"], context.outputs)
            weights.watch(self)

        def fuse(self, streams):
            return self.head(streams["text"].values[:, 0]) / (not self.training)

    with contextlib.suppress(Diverged):
        mmbench.evaluate(Diverges, "demo-fusion", seeds=[0], settings=quick.settings("demo-fusion"))
        pytest.fail("It should have diverged.")
    assert weights and weights.alive == 0


def test_frozen_towers_do_not_outlive_their_call(manifest, models, monkeypatch, without_collector, tmp_path):
    towers, load = Weights(), frozen.load_frozen

    def watched(*arguments):
        loaded = load(*arguments)
        towers.watch(torch.nn.ModuleDict(loaded))
        return loaded

    monkeypatch.setenv("MMBENCH_CACHE", str(tmp_path / "cold"))
    monkeypatch.setattr(frozen, "load_frozen", watched)
    mmbench.evaluate("zero-shot", "retrieval", data=manifest, backbone=models["siglip"])
    assert towers and towers.alive == 0


def test_garbage_that_is_out_of_sight_is_found_afterwards(without_collector):
    cycle = torch.nn.Module()
    cycle.itself = [cycle]
    garbage = weakref.ref(cycle)
    del cycle
    with out_of_sight():
        gc.collect()
        assert garbage() is not None
    gc.collect()
    assert garbage() is None
