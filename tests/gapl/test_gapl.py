from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import cross_entropy, layer_norm, normalize

import picture_builders as build
from mmbench import Classes, ClassificationBatch
from mmbench_gapl import streams

ARMS = ["gapl", *(f"gapl:{arm}" for arm in ("global", "first-order", "gram-only", "mean-descriptor"))]


@pytest.fixture
def towers():
    return build.towers_of("tiny")


def images_of(features, patches):
    return SimpleNamespace(features=features, patches=patches, others=SimpleNamespace(patches=patches.roll(1, 0)))


@pytest.fixture
def batch():
    torch.manual_seed(1)
    features, patches, anchors = (normalize(torch.randn(*shape, 64), dim=-1) for shape in ((6,), (6, 9), (5,)))
    return ClassificationBatch(images_of(features, patches), Classes(build.NAMES, anchors, None), torch.arange(6) % 5)


def moved(method):
    """As if trained."""
    for parameter in method.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return method


def logits(method, images, classes):
    return method.logits(images, method.embed_classes(classes))


@pytest.mark.parametrize("descriptor", ["diagonal", "projected", "mean"])
def test_before_training_the_gram_stream_is_the_global_one(towers, batch, descriptor):
    method = build.method("gapl", towers, descriptor=descriptor)
    found = method.streams(batch.images, method.embed_classes(batch.classes))
    torch.testing.assert_close(found["gram"], found["global"])
    assert method.diagnose()["weight_gram"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("block", [10**9, 500])
@pytest.mark.parametrize("queries", [1, 4])  # with 4, the norm comes from the patches' Gram matrix
def test_the_short_forms_and_the_loss_equal_the_explicit_ones(towers, batch, monkeypatch, block, queries):
    monkeypatch.setattr(streams, "_BLOCK", block // queries)
    method = moved(build.method("gapl", towers, queries=queries))
    f, patches, t, s = batch.images.features, batch.images.patches, method.embed_classes(batch.classes), towers.scale
    gram = torch.einsum("bpd,bpe->bde", patches, patches) / 9
    gamma = 2 * method.gram.gate(layer_norm((gram.diagonal(dim1=1, dim2=2) + 1e-6).log(), [64], eps=0)).sigmoid()
    anchors = normalize(gamma[:, None] * t, dim=2)
    q = normalize(t[:, None] + method.contextual.offsets, dim=2)
    attention = (s * torch.einsum("ckd,bpd->bckp", q, patches)).softmax(dim=3)
    r = normalize(torch.einsum("bckp,bpd->bckd", attention, patches), dim=3)
    expected = {
        "global": s * f @ t.T,
        "gram": s * torch.einsum("bd,bcd->bc", f, anchors),
        "contextual": s * torch.einsum("ckd,bckd->bc", q, r) / queries,
    }
    torch.testing.assert_close(method.streams(batch.images, t), expected, atol=1e-4, rtol=1e-4)
    fused = sum(share * each for share, each in zip(method.mixture.softmax(dim=0), expected.values(), strict=True))
    loss = cross_entropy(fused, batch.labels) + sum(cross_entropy(each, batch.labels) for each in expected.values()) / 3
    loss = loss + 8 * (1 - (t * batch.classes.features).sum(dim=1).mean())
    ours, theirs = ((each, *torch.autograd.grad(each, method.parameters())) for each in (method.loss(batch), loss))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_the_projected_descriptor_is_the_upper_triangle_of_a_small_gram_matrix(batch):
    stream, patches = streams.GramStream(64, "projected"), batch.images.patches
    torch.testing.assert_close(stream.projection.T @ stream.projection, torch.eye(32))
    small = stream.projection.T @ (patches[0].T @ patches[0] / 9) @ stream.projection
    upper = torch.cat([row[index:] for index, row in enumerate(small)])
    expected = layer_norm(upper.sign() * upper.abs().sqrt(), [528], eps=0)
    torch.testing.assert_close(stream.describe(patches)[0], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ARMS)
def test_logits_follow_the_classes_and_ignore_patch_order_and_the_rest_of_the_batch(towers, batch, name):
    method, images, classes = moved(build.method(name, towers)), batch.images, batch.classes
    expected, order = logits(method, images, classes), [3, 0, 4, 1, 2]
    reordered = Classes([classes.names[index] for index in order], classes.features[order], None)
    torch.testing.assert_close(logits(method, images, reordered), expected[:, order])
    torch.testing.assert_close(logits(method, images_of(images.features, images.patches.flip(1)), classes), expected)
    torch.testing.assert_close(
        logits(method, images_of(images.features[2:3], images.patches[2:3]), classes), expected[2:3]
    )


def test_the_shuffled_arm_changes_only_the_descriptor(towers, batch):
    own, shuffled = (moved(build.method(name, towers)) for name in ("gapl", "gapl:shuffled-descriptor"))
    texts = own.embed_classes(batch.classes)
    ours, theirs = own.streams(batch.images, texts), shuffled.streams(batch.images, texts)
    assert [torch.equal(ours[name], theirs[name]) for name in ("global", "gram", "contextual")] == [True, False, True]


@pytest.mark.parametrize("descriptor", ["diagonal", "projected", "mean"])
@pytest.mark.parametrize("value", [0.125, 0.0])
def test_a_constant_image_gives_finite_logits_and_gradients(towers, batch, descriptor, value):
    method = moved(build.method("gapl", towers, descriptor=descriptor))
    flat = ClassificationBatch(
        images_of(batch.images.features, torch.full((6, 9, 64), value)), batch.classes, batch.labels
    )
    method.loss(flat).backward()
    assert logits(method, flat.images, batch.classes).isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in method.parameters())


def test_only_context_gate_queries_and_mixture_get_gradients(towers, batch):
    (method := moved(build.method("gapl", towers))).loss(batch).backward()
    assert {name.split(".")[0] for name, each in method.named_parameters() if each.grad.any()} == {
        "prompt",
        "gram",
        "contextual",
        "mixture",
    }
    assert all(each.grad is None for each in towers.text.parameters())
    assert method.diagnose()["parameters"] == 4 * 64 + (2 * 64 * 4 + 4 + 64) + 4 * 64 + 3


def test_the_global_arm_is_exactly_kgcoop(towers, batch):
    ours, theirs = (moved(build.method(name, towers)) for name in ("gapl:global", "kgcoop"))
    theirs.load_state_dict(ours.state_dict())
    assert torch.equal(ours.loss(batch), theirs.loss(batch))
