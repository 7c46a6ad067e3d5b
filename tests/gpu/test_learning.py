import pytest
import torch
from torch.nn.functional import normalize

import mmbench
from mmbench.ops import gram_volume
from mmbench.tasks.retrieval.ranks import rank_matrix
from mmbench_gramformer import VolumetricAttention

pytestmark = pytest.mark.gpu


def test_volumes_and_ranks_equal_those_of_the_cpu():
    torch.manual_seed(0)
    vectors, owners = normalize(torch.randn(4, 300, 64), dim=2), torch.arange(300)
    with torch.autocast("cuda"):
        volumes = gram_volume(*vectors.cuda())
    torch.testing.assert_close(volumes.cpu(), gram_volume(*vectors), atol=1e-5, rtol=0)
    torch.testing.assert_close(
        rank_matrix(volumes, owners.cuda()), rank_matrix(volumes.cpu(), owners), check_device=False
    )


def test_every_arm_learns_the_demo_in_mixed_precision():
    for row in mmbench.ablate("gram", "demo-retrieval", seeds=[0]):
        assert row["runs"][0]["precision"] != "fp32" and row["metrics"]["t2v_r1"]["mean"] > 50


def test_volumetric_attention_and_its_gradients_equal_those_of_the_cpu():
    torch.manual_seed(0)
    layer, inputs = VolumetricAttention(40, 5, 3).double(), torch.randn(4, 8, 700, 40, dtype=torch.float64)
    padding, found = torch.rand(8, 700) < 0.2, []
    for device in ("cpu", "cuda"):
        streams = inputs.to(device, copy=True).requires_grad_()
        output = layer.to(device)(streams[0], streams[1:], padding.to(device))
        found.append((output, *torch.autograd.grad(output.square().sum(), streams)))
    torch.testing.assert_close(*found, check_device=False)


def test_few_shot_methods_recognise_novel_classes_in_mixed_precision():
    methods = ["zero-shot", "coop", "cocoop", "kgcoop", "maple", "promptsrc", "gapl"]
    for row in mmbench.evaluate(methods, "demo-base-to-novel", seeds=[0]):
        assert row["runs"][0]["precision"] != "fp32" and row["metrics"]["novel"]["mean"] > 30  # chance is 10


def test_fusion_methods_learn_their_demo_in_mixed_precision():
    methods = ["gramformer", "early-fusion", "late-fusion", "tfn", "lmf", "mult"]
    for row in mmbench.evaluate(methods, "demo-fusion", seeds=[0]):
        assert row["runs"][0]["precision"] != "fp32" and row["metrics"]["accuracy"]["mean"] > 35  # chance is 25


def test_holistic_and_its_baseline_learn_their_demo_in_mixed_precision():
    for row in mmbench.evaluate(["holistic", "holistic:permuted", "clip:sigmoid"], "demo-captions", seeds=[0]):
        assert row["runs"][0]["precision"] != "fp32" and row["metrics"]["i2t_r1"]["mean"] > 10  # chance is 0.5


def test_mach_learns_its_demo_in_mixed_precision():
    for row in mmbench.evaluate(["mach-jepa", "mach-jepa:contrastive"], "demo-grounding", seeds=[0]):
        assert row["runs"][0]["precision"] != "fp32" and row["metrics"]["val_acc50"]["mean"] > 60  # text-free: 12.5
