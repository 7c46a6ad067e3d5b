import itertools
import random

import pytest
import torch

import mmbench
from mmbench import registry

BUILT_IN = [(spec.name, spec.family) for spec in registry.installed().all(mmbench.MethodSpec)]


@pytest.mark.usefixtures("shared_cache")
@pytest.mark.parametrize(("name", "family"), BUILT_IN)
def test_every_built_in_method_and_arm_keeps_the_contract(name, family, request):
    detects = name in ("owlvit", "crop-rank")
    settings = {"backbone.detector": str(request.getfixturevalue("box_models")["owlvit"])} if detects else {}
    findings = mmbench.check(name, family=family, settings=settings, debug=True)
    assert [each for each in findings if not each.passed] == []
    arms = registry.installed().method(name, family).arms
    assert {f"{name}:{arm.name}" for arm in arms} <= {each.method for each in findings} != set()


class Sound(mmbench.FusionMethod):
    def __init__(self, options, context):
        super().__init__(options, context)
        self.head, self.shift = torch.nn.Linear(self.widths["text"], context.outputs), 0.0

    def fuse(self, streams):
        return self.spoil(self.head(mmbench.ops.masked_mean(streams["text"].values, streams["text"].mask)) + self.shift)

    def spoil(self, outputs):
        return outputs


class Narrow(Sound):
    def spoil(self, outputs):
        return outputs if self.training else outputs[:, :1]


class Unseeded(Sound):
    def finalize(self):
        self.head.bias.data += random.SystemRandom().uniform(1, 1000) * torch.arange(4)


class Peeks(Sound):
    def spoil(self, outputs):
        return outputs - outputs.mean(dim=0)


class Forgets(Sound):
    def after_step(self):
        self.shift += 1


class Remembers(Sound):
    def after_step(self):
        self.history = [*getattr(self, "history", []), {"bias": self.head.bias.clone()}]
        self.head.bias += self.history[0]["bias"] * len(self.history)


class Hides(Sound):
    def after_step(self):
        self.counter = getattr(self, "counter", itertools.count())
        self.head.bias[0] += next(self.counter)


class ByPlace(mmbench.RetrievalMethod):
    def score(self, texts, items):
        return super().score(texts, items) + torch.arange(len(items["video"]))


class Endless(mmbench.GroundingMethod):
    def predict(self, pictures, expressions):
        return torch.tensor([[0, 0, 9, torch.inf]] * len(expressions))


class Normalises(mmbench.ClassificationMethod):
    def logits(self, images, embedded):
        return super().logits(images, embedded).softmax(dim=0)


class Random(mmbench.GroundingMethod):
    def __init__(self, options, context):
        super().__init__(options, context)
        self.box = torch.tensor([0, 0, 50, 50]) + 9 * torch.rand(4)

    def predict(self, pictures, expressions):
        return self.box.expand(len(expressions), 4)


@pytest.mark.usefixtures("shared_cache")
@pytest.mark.parametrize(
    ("method", "failed"),
    [
        (Sound, []),
        (Narrow, ["shapes"]),
        (Unseeded, ["same seed", "resume"]),
        (Peeks, ["batch size and order"]),
        (Forgets, ["save and load"]),
        (Remembers, []),
        (Hides, ["resume"]),
        (ByPlace, ["batch size and order"]),
        (Normalises, ["batch size and order"]),
        (Endless, ["finite values"]),
        (mmbench.MethodSpec(name="random", family="grounding", target=Random), ["any seed"]),
    ],
)
def test_each_fault_fails_its_own_check(method, failed):
    assert [each.check for each in mmbench.check(method) if not each.passed] == failed


def test_the_command_checks_a_name_in_each_of_its_families_and_stores_nothing(cli, shared_cache, tmp_path):
    lines = cli("check zero-shot").stdout.splitlines()
    assert [line.split()[2] for line in lines] == ["demo-retrieval", "demo-base-to-novel"]
    assert not (tmp_path / "results.db").exists() and "Did you mean 'gram'" in cli("check gramm", code=2).stderr
