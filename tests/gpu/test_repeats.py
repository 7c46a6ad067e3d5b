"""A seed gives one result on a GPU too, to the last bit."""

import numpy as np
import pytest

import mmbench
import quick
from mmbench import registry

# Short sums often come out equal by luck, so torch's word that an algorithm is unordered also fails a test.
UNORDERED = pytest.mark.filterwarnings("error:.*deterministic")
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("shared_cache"), UNORDERED]
SPECS = registry.installed().all(mmbench.MethodSpec)


def curves_of_two_runs(*arguments, **keywords):
    rows = (mmbench.evaluate(*arguments, **keywords, seeds=[0], force=True)[0] for _ in range(2))
    return [(row["runs"][0]["training"]["loss"], quick.values(row)) for row in rows]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: f"{spec.family}-{spec.name}")
def test_every_method_keeps_the_contract(spec, box_models):
    settings = {"backbone.detector": str(box_models["owlvit"])} if spec.name in ("owlvit", "crop-rank") else {}
    findings = mmbench.check(spec.name, family=spec.family, settings=settings, debug=True)
    assert findings and not [each for each in findings if not each.passed]


@pytest.mark.parametrize(("task", "method"), list(quick.METHODS.items()))
def test_training_in_mixed_precision(task, method):
    first, second = curves_of_two_runs(method, task, settings=quick.settings(task))
    assert first == second


@pytest.mark.parametrize("method", ["gramformer", "gramformer:beta0", "mult"])
def test_attention_over_long_sequences(method, tmp_path):
    rng = np.random.default_rng(0)
    streams = {name: rng.normal(size=(40, 600, 4)).astype("float32") for name in ("text", "audio", "vision")}
    split = np.array(["train", "train", "train", "valid", "test"] * 8)
    np.savez(tmp_path / "long.npz", **streams, labels=np.arange(40) % 2, split=split)
    settings = {"task.epochs": 3, "task.batch_size": 8, "task.noise": "off"}
    first, second = curves_of_two_runs(method, "fusion", data=tmp_path / "long.npz", settings=settings)
    assert first == second
