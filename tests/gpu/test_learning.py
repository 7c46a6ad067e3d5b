"""The methods learn their demo tasks in half precision."""

import pytest

import mmbench

pytestmark = pytest.mark.gpu


def test_every_arm_learns_the_demo_in_mixed_precision():
    for row in mmbench.ablate("gram", "demo-retrieval", seeds=[0]):
        assert row["runs"][0]["precision"] != "fp32" and row["metrics"]["t2v_r1"]["mean"] > 50


def test_few_shot_methods_recognise_novel_classes_in_mixed_precision():
    methods = ["zero-shot", "coop", "cocoop", "kgcoop", "maple", "promptsrc", "gapl"]
    for row in mmbench.evaluate(methods, "demo-base-to-novel", seeds=[0]):
        assert row["runs"][0]["precision"] != "fp32" and row["metrics"]["novel"]["mean"] > 30  # chance is 10


@pytest.mark.parametrize("method", ["gramformer", "early-fusion", "late-fusion", "tfn", "lmf", "mult"])
def test_fusion_methods_learn_their_demo_in_mixed_precision(method):
    (row,) = mmbench.evaluate(method, "demo-fusion", seeds=[0])
    assert row["runs"][0]["precision"] != "fp32" and row["metrics"]["accuracy"]["mean"] > 35  # chance is 25


@pytest.mark.triton
def test_gramformer_learns_its_demo_through_the_triton_programs(monkeypatch):
    from mmbench_gramformer import kernel

    monkeypatch.setenv("MMBENCH_TRITON", "1")
    monkeypatch.delattr(kernel, "_Attention")
    (row,) = mmbench.evaluate("gramformer", "demo-fusion", seeds=[0])
    assert row["metrics"]["accuracy"]["mean"] > 35


def test_holistic_and_its_baseline_learn_their_demo_in_mixed_precision():
    for row in mmbench.evaluate(["holistic", "holistic:permuted", "clip:sigmoid"], "demo-captions", seeds=[0]):
        assert row["runs"][0]["precision"] != "fp32" and row["metrics"]["i2t_r1"]["mean"] > 10  # chance is 0.5


def test_mach_learns_its_demo_in_mixed_precision():
    for row in mmbench.evaluate(["mach-jepa", "mach-jepa:contrastive"], "demo-grounding", seeds=[0]):
        assert row["runs"][0]["precision"] != "fp32" and row["metrics"]["val_acc50"]["mean"] > 60  # text-free: 12.5
