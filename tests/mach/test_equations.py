import json
import math

import pytest
import torch
from torch.nn.functional import normalize

from mmbench_mach import spectra
from mmbench_mach.detection import Anchors, detection_losses
from mmbench_mach.heads import ContrastiveHead, MachHead, Texts
from mmbench_mach.jepa import Jepa, box_masks

PRECISIONS = pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-3)])


@pytest.fixture
def golden(shared):
    return json.loads((shared / "reference/mach_jepa.json").read_text())


def loaded(module, weights, dtype):
    own = module.to(dtype).state_dict()
    module.load_state_dict(
        {name: torch.tensor(value, dtype=dtype).view_as(own[name]) for name, value in weights.items()}
    )
    return module


def cells_and_texts(case, dtype):
    tokens = torch.tensor(case["T"], dtype=dtype)
    return torch.tensor(case["X"], dtype=dtype, requires_grad=True), Texts(
        tokens, torch.tensor(case["token_mask"]).bool(), tokens[:, :, 0]
    )


def padded(case, dtype):
    own = [[row for row in case["boxes"] if row[0] == image] for image in range(case["B"])]
    rows = torch.tensor([each + [[0, -1, 0, 0, 0, 0]] * (max(map(len, own)) - len(each)) for each in own], dtype=dtype)
    return torch.cat([rows[..., 2:4] - rows[..., 4:] / 2, rows[..., 2:4] + rows[..., 4:] / 2], dim=2), rows[
        ..., 1
    ].long()


def assert_near(found, expected, tolerance):
    torch.testing.assert_close(found, torch.tensor(expected, dtype=found.dtype), atol=tolerance, rtol=0)


@pytest.mark.reference
@PRECISIONS
def test_the_head_matches_the_golden_scores(golden, dtype, tolerance):
    case = golden["head"]
    names = {"query.weight": "W_q", "key.weight": "W_k", "value.weight": "W_v", "tau": "tau", "bias": "b"}
    names |= {"norm.running_mean": "bn_mean", "norm.running_var": "bn_var"}
    weights = {ours: case[theirs] for ours, theirs in names.items()} | {"norm.num_batches_tracked": 0}
    head = loaded(MachHead(case["C"], case["heads"], 0.0, 0.0), weights, dtype)
    assert_near(head.eval()(*cells_and_texts(case, dtype)), case["scores_eval"], tolerance)
    assert_near(head.train()(*cells_and_texts(case, dtype)), case["scores_train"], tolerance)


@pytest.mark.reference
@PRECISIONS
def test_the_jepa_loss_and_its_gradient_match_the_golden_numbers(golden, dtype, tolerance):
    case = golden["jepa"]
    weights = {"mask_token": case["mask_token"], "pool.weight": case["predictor"]["pool_w"]}
    for ours, theirs in (("student", case["student"]), ("teacher", case["teacher_before"])):
        weights |= {f"{ours}.widen.weight": theirs["W1"], f"{ours}.narrow.weight": theirs["W2"]}
        weights |= {
            f"{ours}.{n}.{kind}": theirs[f"{gn}_{kind[0]}"]
            for n, gn in (("wide_norm", "gn1"), ("norm", "gn2"))
            for kind in ("weight", "bias")
        }
    layers = {"query.0": "ln_q", "query.1": "q", "output.0": "out1", "output.2": "out2"}
    for ours, theirs in (("visual", "vis"), ("textual", "txt")):
        layers |= {f"{ours}.norm": f"ln_{theirs}", f"{ours}.key": f"k_{theirs}", f"{ours}.value": f"v_{theirs}"}
    weights |= {
        f"{ours}.{kind}": case["predictor"][f"{theirs}_{kind[0]}"]
        for ours, theirs in layers.items()
        for kind in ("weight", "bias")
    }
    jepa = loaded(Jepa(case["C"], case["heads"], case["grid"], case["r"], noise=0), weights, dtype)
    with torch.no_grad():
        jepa.follow(0.996)
    (cells, texts), masks = cells_and_texts(case, dtype), box_masks(*padded(case, dtype), case["N"], case["grid"])
    loss = jepa(cells, texts, masks)
    (gradient,) = torch.autograd.grad(loss, cells)
    assert masks.sum() == case["masked_cells"]
    for found, name in (
        (loss, "loss"),
        (gradient.norm(), "grad_X_norm"),
        (gradient.sum(dim=(0, 1)), "grad_X_channel_sum"),
    ):
        assert_near(found, case[name], tolerance)


@pytest.mark.reference
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-4), (torch.float32, 1e-3)])
def test_the_detection_loss_matches_the_golden_numbers(golden, dtype, tolerance):
    case = golden["detection"]
    side, (boxes, meant_by) = case["image_hw"][0], padded(case, dtype)
    anchors = Anchors._make(each.to(dtype) for each in Anchors.of([(side // s,) * 2 for s in case["strides"]], side))
    scores, box_logits = (torch.tensor(case[name], dtype=dtype) for name in ("scores", "box_logits"))
    terms = detection_losses(scores.mT, box_logits, anchors, side * boxes, meant_by)
    for name, term in terms.items():
        assert_near(term, case[f"weighted_{name}"], tolerance)
    assert_near(sum(terms.values()), case["total"], tolerance)


def random_texts(pictures=2, count=3, length=4, channels=32):
    tokens = normalize(torch.randn(pictures, count, length, channels), dim=3)
    return Texts(tokens, torch.arange(length) < torch.randint(2, length + 1, (pictures, count, 1)), tokens[:, :, 0])


def test_the_head_equals_plain_attention_one_expression_at_a_time():
    torch.manual_seed(0)
    head, cells, texts = MachHead(32, 2, 3.0, -2.0).eval(), 30 * torch.randn(2, 5, 32), random_texts()
    found = head(cells, texts)
    for b in range(2):
        for n in range(3):
            tokens = texts.tokens[b, n][texts.mask[b, n]]
            heads = zip(
                *(x.chunk(2, dim=1) for x in (head.norm(head.query(cells[b])), head.key(tokens), head.value(tokens))),
                strict=True,
            )
            output = torch.cat([(q @ k.T / 2).softmax(dim=1) @ v for q, k, v in heads], dim=1)
            torch.testing.assert_close(found[b, n], math.exp(3) * output.mean(dim=1) - 2)
    plain = ContrastiveHead(32, 0.0, 1.0).eval()
    torch.testing.assert_close(plain(cells, texts)[1, 2], cells[1] @ texts.sentences[1, 2] / (1 + 1e-5) ** 0.5 + 1)


def test_padding_adds_nothing_to_the_detection_loss():
    torch.manual_seed(0)
    anchors, scores, box_logits = Anchors.of([(6, 6)], 48), torch.randn(1, 3, 36), torch.randn(1, 36, 4, 5)
    boxes = torch.tensor([[[4.0, 6, 40, 38], [0, 0, 0, 0]]])
    plain = detection_losses(scores[:, :2], box_logits, anchors, boxes[:, :1], torch.tensor([[1]]))
    asked = torch.tensor([[True, True, False]])
    torch.testing.assert_close(
        detection_losses(scores, box_logits, anchors, boxes, torch.tensor([[1, -1]]), asked), plain
    )
    assert plain["box"] > 0


def test_a_box_that_covers_no_cell_gives_no_jepa_loss():
    masks = box_masks(torch.tensor([[[0.05, 0.05, 0.2, 0.9]]] * 2), torch.zeros(2, 1).long(), 3, (4, 4))
    assert not masks.any() and Jepa(32, 2, (4, 4), 2, 0.02)(torch.randn(2, 16, 32), random_texts(), masks) == 0


def test_the_covariance_in_pieces_is_the_plain_one_whatever_the_mean():
    torch.manual_seed(0)
    rows, covariance = torch.randn(50, 3, 4, dtype=torch.float64) + 1e6 * torch.randn(3, 4), spectra.Covariance()
    for piece in rows.split(7):
        covariance.add(piece)
    expected = sum(group.T.cov() for group in rows.unbind(dim=1)) / 3
    torch.testing.assert_close(covariance.matrix(), expected, atol=1e-9, rtol=0)
    assert spectra.capacity(expected, torch.eye(4)[2:3]) == expected[2, 2]


def test_the_effective_rank_is_that_of_the_eigenvalues():
    found = spectra.described("x", torch.diag(torch.tensor([0, 1, 2, 1, 1e-9], dtype=torch.float64)))
    assert found["x_erank"] == pytest.approx(2**1.5) and found["x_rank"] == 3 and found["x"] == [1, 0.5, 0.5, 5e-10, 0]
    assert spectra.described("x", torch.zeros(2, 2))["x_erank"] == 0


def test_the_gradient_fluctuates_only_with_noise_and_the_floor_has_its_rank():
    torch.manual_seed(0)
    masks = box_masks(torch.tensor([[[0.0, 0, 0.6, 0.8]]]), torch.zeros(1, 1).long(), 3, (4, 4))
    inputs = torch.randn(1, 16, 64), random_texts(1, channels=64), masks
    noisy, silent = (spectra.gradient_covariances(Jepa(64, 2, (4, 4), 2, noise), *inputs, 30) for noise in (0.02, 0))
    assert silent["noise"].abs().max() == 0 and silent["subsets"].trace() > 0
    assert spectra.described("x", noisy["floor"])["x_rank"] == 8 < spectra.described("x", noisy["noise"])["x_rank"]
