import json
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

from mmbench.ops import contrastive_loss, gram_base, gram_height, gram_volume, paired_volume, volume


def plain_volume(anchor, others, mask=None):
    result = anchor.new_zeros(len(anchor), len(others[0]))
    for i in range(len(anchor)):
        for j in range(len(others[0])):
            z = torch.stack([anchor[i], *(x[j] for m, x in enumerate(others) if mask is None or mask[j, m])])
            result[i, j] = torch.linalg.det(z @ z.T).abs().sqrt()
    return result


@st.composite
def problems(draw):
    queries, candidates, k = draw(st.integers(1, 5)), draw(st.integers(1, 5)), draw(st.integers(2, 6))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    width = k + draw(st.integers(0, 4))
    anchor, *others = (torch.randn(n, width, generator=generator).double() for n in [queries] + [candidates] * (k - 1))
    return anchor, others, torch.rand(candidates, k - 1, generator=generator) > 0.3


@pytest.mark.reference
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_values_losses_and_gradients_match_the_golden_numbers(shared, dtype):
    cases = json.loads((shared / "reference/gram_volume.json").read_text())["cases"]
    assert any("grad_anchor" in case for case in cases)
    for case in cases:
        atol = case.get("atol", 1e-9) if dtype == torch.float64 else 2e-3 if "atol" in case else 1e-4
        anchor, others = (torch.tensor(case[key], dtype=dtype, requires_grad=True) for key in ("anchor", "others"))
        volumes = gram_volume(anchor, *others)
        with torch.no_grad():
            found = [("volume", volumes), ("volume", gram_volume(anchor, *others))]
        if "temperature" in case:
            logits = -volumes / case["temperature"]
            loss = contrastive_loss(logits, 0.1)
            loss.backward()
            found += [("loss_smoothing_0p1", loss), ("loss_no_smoothing", contrastive_loss(logits))]
            found += [("grad_anchor", anchor.grad), ("grad_others", others.grad)]
        for key, value in found:
            assert_close(value, torch.tensor(case[key], dtype=dtype), atol=atol, rtol=0, msg=f"{case['name']} {key}")


def test_values_worked_out_by_hand():
    x, y = torch.tensor([[2.0, 0, 0]]), torch.tensor([[5.0, 3, 0]])
    anchor = torch.tensor([[7.0, -1, 4]])
    assert gram_base(x, y).item() == pytest.approx(6)
    assert gram_height(anchor, x, y).item() == pytest.approx(4)
    assert gram_volume(anchor, x, y).item() == pytest.approx(24)
    turned = torch.tensor([[math.cos(0.3), math.sin(0.3)]])
    assert gram_volume(turned, torch.tensor([[1.0, 0]])).item() == pytest.approx(math.sin(0.3), abs=1e-6)


@given(problems())
def test_matches_a_determinant_per_pair(problem):
    anchor, others, mask = problem
    assert_close(gram_volume(anchor, *others), plain_volume(anchor, others), atol=1e-6, rtol=1e-6)
    assert_close(gram_volume(anchor, *others, mask=mask), plain_volume(anchor, others, mask), atol=1e-6, rtol=1e-6)


@given(problems())
def test_signs_order_and_masked_values_change_nothing(problem):
    anchor, others, mask = problem
    expected = gram_volume(anchor, *others, mask=mask)
    assert torch.equal(gram_volume(-anchor, -others[0], *others[1:], mask=mask), expected)
    assert_close(gram_volume(anchor, *others[::-1], mask=mask.flip(1)), expected, atol=1e-6, rtol=1e-6)
    poisoned = [x.masked_fill(~present[:, None], torch.nan) for x, present in zip(others, mask.T, strict=True)]
    assert torch.equal(gram_volume(anchor, *poisoned, mask=mask), expected)


@given(problems())
def test_height_base_and_pairs_agree_with_the_volume(problem):
    anchor, others, mask = problem
    product = gram_height(anchor, *others, mask=mask) * gram_base(*others, mask=mask)
    assert_close(product, gram_volume(anchor, *others, mask=mask))
    anchors = anchor[:1].expand_as(others[0])
    assert_close(paired_volume(anchors, *others, mask=mask), product[0], atol=1e-6, rtol=1e-6)


def test_ragged_blocks_give_the_same_values_and_gradients(monkeypatch):
    torch.manual_seed(0)
    vectors = torch.randn(3, 7, 5, dtype=torch.float64, requires_grad=True)
    monkeypatch.setitem(volume._BLOCK_PAIRS, "cpu", 21)
    assert_close(gram_volume(*vectors), plain_volume(vectors[0], vectors[1:]))
    assert torch.autograd.gradcheck(lambda v: gram_volume(*v), vectors)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("function", [gram_volume, gram_height])
@pytest.mark.parametrize("factors", [(1, 0, 1), (0, 1, 1), (1, 1, 1), (1, -1, 1), (1, 1, -1), (0, 0, 0)])
def test_zero_equal_and_opposite_vectors_stay_finite(dtype, function, factors):
    torch.manual_seed(0)
    base = normalize(torch.randn(4, 8), dim=1)
    vectors = [(base * factor).to(dtype).requires_grad_() for factor in factors]
    result = function(*vectors)
    contrastive_loss(-result / 0.07, 0.1).backward()
    assert result.isfinite().all() and result.diagonal().max() < 2e-3
    assert all(vector.grad.isfinite().all() for vector in vectors)


def test_autocast_does_not_lower_the_precision():
    torch.manual_seed(0)
    vectors = normalize(torch.randn(3, 6, 16), dim=2)
    with torch.autocast("cpu"):
        inside = gram_volume(*vectors)
    assert inside.dtype == torch.float32 and torch.equal(inside, gram_volume(*vectors))


@pytest.mark.parametrize(
    ("shapes", "mask", "message"),
    [
        ([(2, 3)], None, "at least one"),
        ([(2, 2), (4, 2), (4, 2)], None, "always have volume 0"),
        ([(2, 5), (4, 6)], None, "Expected an anchor"),
        ([(2, 5), (4, 5), (3, 5)], None, "Expected an anchor"),
        ([(2, 5), (4, 5), (4, 5)], torch.ones(2, 4, dtype=torch.bool), r"mask must be \(N, k - 1\)"),
    ],
)
def test_bad_shapes_are_named(shapes, mask, message):
    with pytest.raises(ValueError, match=message):
        gram_volume(*map(torch.ones, shapes), mask=mask)
