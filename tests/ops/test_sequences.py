import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import adaptive_avg_pool1d

from mmbench import ops


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 9)), min_size=1, max_size=5))
def test_resampling_is_adaptive_pooling_of_the_valid_steps(sizes):
    old, new = torch.tensor(sizes).T
    mask = ops.prefix_mask(old, 12)
    values = torch.randn(len(old), 12, 3, generator=torch.manual_seed(0)).masked_fill(~mask[..., None], torch.nan)
    pooled, valid = ops.resample_steps(values, mask, 9, new)
    for row, (before, after) in enumerate(sizes):
        kept = after if before else 0
        assert valid[row].tolist() == [True] * kept + [False] * (9 - kept) and not pooled[row, kept:].any()
        if before:
            torch.testing.assert_close(pooled[row, :after], adaptive_avg_pool1d(values[row, :before].T, after).T)


def test_summaries_ignore_padding_and_give_zeros_for_an_empty_sequence():
    values = torch.tensor([[1.0, 3, torch.nan], [5, 6, 10], [torch.nan] * 3])[..., None]
    mask = ops.prefix_mask(torch.tensor([2, 3, 0]), 3)
    assert ops.masked_mean(values, mask).flatten().tolist() == [2, 7, 0]
    assert ops.last_step(values, mask).flatten().tolist() == [3, 10, 0]


def test_positions_count_from_one_with_sines_then_cosines():
    rates = [1, 0.01, 0.0001]
    expected = [[*(math.sin(p * w) for w in rates), *(math.cos(p * w) for w in rates), 0] for p in (1, 2)]
    torch.testing.assert_close(ops.sinusoid_positions(2, 7), torch.tensor(expected))


def test_the_causal_mask_goes_by_each_samples_own_lengths():
    forbidden = ops.future_mask(ops.prefix_mask(torch.tensor([2, 2]), 2), ops.prefix_mask(torch.tensor([2, 4]), 4))
    assert forbidden.int().tolist() == [[[0, 1, 1, 1], [0, 0, 1, 1]], [[0, 0, 0, 1], [0, 0, 0, 0]]]


def test_cross_attention_is_torchs_over_the_joined_contexts():
    torch.manual_seed(0)
    ours, theirs = ops.CrossAttention(12, 3), torch.nn.MultiheadAttention(12, 3, batch_first=True)
    maps = (ours.query, ours.key, ours.value)
    theirs.in_proj_weight.data, theirs.in_proj_bias.data = (
        torch.cat([getattr(each, name) for each in maps]) for name in ("weight", "bias")
    )
    theirs.out_proj = ours.out
    query, first, second = torch.randn(2, 4, 12), torch.randn(2, 3, 12), torch.randn(2, 2, 12)
    padding = torch.tensor([[0, 0, 1, 0, 1], [1] * 5]).bool()
    found, joined = ours(query, [first, second], padding), torch.cat([first, second], dim=1)
    torch.testing.assert_close(found[0], theirs(query, joined, joined, padding)[0][0])
    torch.testing.assert_close(found[1], ours.out.bias.expand(4, -1))


def test_cross_attention_in_training_is_the_same_attention_with_dropout():
    torch.manual_seed(0)
    layer, query, context = ops.CrossAttention(12, 3, dropout=1e-9), torch.randn(2, 4, 12), torch.randn(2, 5, 12)
    masks = torch.tensor([[0, 0, 1, 0, 1], [1] * 5]).bool(), torch.rand(2, 4, 5) < 0.3
    found, expected = (layer.train(mode)(query, [context], *masks) for mode in (True, False))
    torch.testing.assert_close(
        *((each, *torch.autograd.grad(each.sum(), layer.parameters())) for each in (found, expected))
    )
    layer.dropout = 0.5
    draws = torch.stack([layer.train()(query, [context], *masks).detach() for _ in range(1000)])
    assert draws.std(dim=0).max() > 0.1 and (draws.mean(dim=0) - expected).abs().max() < 0.04


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_at_its_rate_in_every_position_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropout, ones = ops.Dropout(rate), torch.ones(40_001, 4)
    dropped = dropout(ones)
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert dropped.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)
    assert not torch.equal(dropped, dropout(ones)) and torch.equal(dropout.eval()(ones), ones)
