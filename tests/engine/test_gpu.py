import pytest
import torch
from torch.nn.functional import normalize

import mmbench
from mmbench.ops import gram_volume
from mmbench.tasks.retrieval.ranks import rank_matrix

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
