import json
import math
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import logsigmoid, normalize

from mmbench import Features, RetrievalBatch
from mmbench.ops import LogitScale, contrastive_loss, sigmoid_loss
from mmbench_holistic import losses
from mmbench_holistic.method import Holistic
from mmbench_holistic.options import HolisticOptions


def method_loss(image, text, scale, groups=None, ids=None, **options):
    """The method's own `loss`, on vectors that are not yet normalised."""
    method = SimpleNamespace(options=HolisticOptions(**options), context=SimpleNamespace(seed=0), log=lambda **_: None)
    method.scale = lambda cosines: scale * cosines
    method.scale.log_scale = torch.zeros(())
    present, count = torch.ones(len(image), dtype=torch.bool), len(image)
    groups = torch.arange(count)[:, None].expand(text.shape[:2]) if groups is None else groups
    image, text = (Features(normalize(each, dim=2), present) for each in (image, text))
    return Holistic.loss(method, RetrievalBatch(text, {"image": image}, groups, ids))


@pytest.mark.reference
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
def test_losses_and_gradients_match_the_golden_numbers(shared, monkeypatch, dtype, tolerance):
    cases = json.loads((shared / "reference/holistic_loss.json").read_text())["cases"]
    assert cases
    for case in cases:
        image, text = (torch.tensor(case[name], dtype=dtype, requires_grad=True) for name in ("image", "text"))
        monkeypatch.setattr(losses, "own_permutations", lambda *_, case=case: torch.tensor(case["permutation"]))
        total = method_loss(image, text, case["scale"])
        found = dict(zip(("grad_image", "grad_text"), torch.autograd.grad(total, (image, text)), strict=True))
        found |= {"total": total, "diversity": losses.diversity_loss(normalize(image, dim=2), 0.7)}
        arms = {
            "contrastive": "m2m",
            "o2m_fused": "o2m-fused",
            "o2m_each": "o2m-each",
            "contrastive_permuted": "permuted",
        }
        for name in arms.keys() & case.keys():
            found[name] = method_loss(image, text, case["scale"], ids=torch.zeros(1), objective=arms[name], diversity=0)
        for name, value in found.items():
            expected = torch.tensor(case[name], dtype=dtype)
            torch.testing.assert_close(value, expected, atol=tolerance, rtol=0, msg=f"{case['name']}: {name}")


def plain_twin(image, text, scale, groups, sigmoid):
    (count, branches, _), kinds, total = image.shape, text.shape[1], 0
    for i in range(count):
        for m in range(kinds):
            h = m if m < branches <= kinds else int((image[i] @ text[i, m]).argmax())
            others = [i] + [j for j in range(count) if groups[j, m] != groups[i, m]]
            for logits in (scale * text[others, m] @ image[i, h], scale * image[others, h] @ text[i, m]):
                total -= logsigmoid(logits[0]) + logsigmoid(-logits[1:]).sum() if sigmoid else logits.log_softmax(0)[0]
    return total / (2 * count * kinds)


@given(st.integers(2, 6), st.integers(1, 4), st.integers(1, 4), st.booleans(), st.integers(0, 1000))
def test_any_number_of_branches_and_kinds_equals_the_plain_twin(count, branches, kinds, sigmoid, seed):
    torch.manual_seed(seed)
    image, text = (torch.randn(count, size, 5, dtype=torch.float64, requires_grad=True) for size in (branches, kinds))
    groups = torch.randint(4, (count, kinds))
    ours = method_loss(image, text, 7, groups, diversity=0, loss="sigmoid" if sigmoid else "softmax")
    twin = plain_twin(normalize(image, dim=2), normalize(text, dim=2), 7, groups, sigmoid)
    torch.testing.assert_close(*([each, *torch.autograd.grad(each, (image, text))] for each in (ours, twin)))


@pytest.mark.parametrize(("name", "plain"), [("softmax", contrastive_loss), ("sigmoid", sigmoid_loss)])
def test_one_branch_and_one_caption_is_the_baselines_loss(name, plain):
    torch.manual_seed(0)
    (image, text), groups = normalize(torch.randn(2, 6, 1, 4), dim=3), torch.tensor([0, 0, 1, 2, 3, 3])
    expected = plain(9 * text[:, 0] @ image[:, 0].T, groups=groups)
    torch.testing.assert_close(method_loss(image, text, 9, groups[:, None], loss=name), expected)
    assert method_loss(image, text, 9, groups[:, None], loss=name, mask_duplicates=False) > expected


def test_each_picture_keeps_a_permutation_of_its_own_whatever_its_batch():
    ids = torch.arange(6000) * 715_827
    orders = losses.own_permutations(ids, 3, seed=2**32 - 1)
    assert torch.equal(losses.own_permutations(ids[[7, 3]], 3, 2**32 - 1), orders[[7, 3]])
    seen, counts = orders.unique(dim=0, return_counts=True)
    assert len(seen) == 6 and counts.min() > 900
    assert 0.14 < (losses.own_permutations(ids, 3, 0) == losses.own_permutations(ids, 3, 1)).all(1).float().mean() < 0.2


@pytest.mark.parametrize(
    ("sigmoid", "pretrained", "logit_at_one", "most"),
    [(False, None, 1 / 0.07, 100), (True, None, 0, 100), (True, (100, None), 0, 100), (True, (117, -13.0), 104, 117)],
)
def test_the_scale_starts_where_its_loss_needs_it_and_is_capped(sigmoid, pretrained, logit_at_one, most):
    scale = LogitScale(sigmoid, pretrained)
    assert scale(torch.ones(())).item() == pytest.approx(logit_at_one, abs=1e-4)
    with torch.no_grad():
        scale.log_scale += 5
        scale.cap()
    assert scale.log_scale.item() == pytest.approx(math.log(most))
