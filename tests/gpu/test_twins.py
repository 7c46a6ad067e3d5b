"""The fast routines on the device, beside their plain twins on the host."""

import pytest
import torch
from torch.nn.functional import normalize

from mmbench.ops import gram_volume, on_host, to_device
from mmbench.tasks.retrieval.ranks import rank_matrix
from mmbench_gramformer import VolumetricAttention

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("k", [2, 3, 4])
def test_volumes_are_determinants_whatever_the_autocast(k, gpu):
    anchor, *others = vectors = normalize(torch.randn(k, 120, 64), dim=2)
    spans = torch.stack(torch.broadcast_tensors(anchor[:, None], *others), dim=2).double()
    with torch.autocast(gpu.type, enabled=gpu.type == "cuda"):
        volumes = gram_volume(*vectors.to(gpu))
    torch.testing.assert_close(volumes.cpu(), (spans @ spans.mT).det().sqrt().float(), atol=1e-5, rtol=0)


def test_ranks_are_counts_with_ties_against_the_model(gpu):
    scores, owners = torch.randint(-20, 20, (300, 60)).float(), torch.arange(300) % 60
    own = owners[:, None] == torch.arange(60)
    best = scores.masked_fill(~own, -torch.inf).amax(dim=0)
    by_row, by_column = rank_matrix(scores.to(gpu), owners.to(gpu))
    assert by_row.rank.tolist() == (scores >= scores[own][:, None]).sum(dim=1).tolist()
    assert by_column.rank.tolist() == (1 + ((scores >= best) & ~own).sum(dim=0)).tolist()


def test_volumetric_attention_and_its_gradients_in_several_blocks(gpu, monkeypatch):
    """The host's side is held against determinants and golden numbers in tests/gramformer."""
    monkeypatch.setattr("mmbench_gramformer.kernel._LARGE_BLOCK", 1 << 14)
    layer, inputs = VolumetricAttention(40, 5, 3).double(), torch.randn(4, 3, 90, 40, dtype=torch.float64)
    padding, found = torch.rand(3, 90) < 0.2, []
    for device in ("cpu", gpu):
        streams = inputs.to(device, copy=True).requires_grad_()
        output = layer.to(device)(streams[0], streams[1:], padding.to(device))
        found.append([each.cpu() for each in (output, *torch.autograd.grad(output.square().sum(), streams))])
    torch.testing.assert_close(*found)


def test_a_tensor_that_was_moved_remembers_its_source(gpu):
    source = torch.arange(6).view(2, 3).T
    moved = to_device(source, gpu)
    assert moved.device.type == gpu.type and on_host(moved) is source
    assert torch.equal(on_host(moved + 1), source + 1)
