import math

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from mmbench.ops import contrastive_loss, mean_cosine, pool_tokens


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_loss_is_the_mean_of_both_cross_entropies(smoothing):
    logits, targets = torch.randn(5, 5, generator=torch.Generator().manual_seed(0)), torch.arange(5)
    halves = [cross_entropy(side, targets, label_smoothing=smoothing) for side in (logits, logits.T)]
    assert_close(contrastive_loss(logits, smoothing), sum(halves) / 2)


def test_rows_of_one_group_are_not_negatives():
    logits = torch.zeros(3, 3)
    logits[0, 1] = logits[1, 0] = 50
    loss = contrastive_loss(logits.requires_grad_(), 0.1, groups=torch.tensor([7, 7, 2]))
    assert loss.item() == pytest.approx((2 * math.log(2) + math.log(3)) / 3)
    loss.backward()
    assert logits.grad[0, 1] == 0 and logits.grad.isfinite().all()


def test_mean_cosine_leaves_out_what_is_missing():
    anchor, first, second = torch.tensor([[1.0, 0]]), torch.tensor([[1.0, 0]] * 3), torch.tensor([[0.6, 0.8]] * 3)
    mask = torch.tensor([[True, True], [False, True], [False, False]])
    assert_close(mean_cosine(anchor, first, second, mask=mask), torch.tensor([[0.8, 0.6, -1]]))


def test_tokens_are_pooled_in_order_without_their_padding():
    tokens = torch.arange(1.0, 7).expand(3, 6)[..., None]
    mask = torch.tensor([[1, 1, 1, 1, 1, 1], [0, 1, 0, 0, 1, 0], [0, 0, 0, 0, 0, 0]]).bool()
    pooled, kept = pool_tokens(tokens, mask, 3)
    assert pooled[..., 0].tolist() == [[1.5, 3.5, 5.5], [2, 5, 0], [0, 0, 0]]
    assert kept.tolist() == [[True] * 3, [True, True, False], [False] * 3]


@pytest.mark.parametrize("present", [[1, 0, 1, 1, 0, 1], [1] * 6, [0, 0, 1, 0, 0, 0], [0] * 6])
@pytest.mark.parametrize("groups", [None, torch.tensor([0, 1, 0, 2, 2, 3])])
def test_absent_pairs_are_as_if_taken_out(present, groups):
    torch.manual_seed(0)
    logits, present = torch.randn(6, 6, requires_grad=True), torch.tensor(present).bool()
    found = contrastive_loss(logits, 0.1, groups, present=present)
    kept = logits[present][:, present], 0.1, None if groups is None else groups[present]
    wanted = contrastive_loss(*kept) if present.any() else 0 * logits.sum()
    torch.testing.assert_close(*((each, torch.autograd.grad(each, logits)) for each in (found, wanted)))
