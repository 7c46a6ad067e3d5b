import math
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

import picture_builders as build
from mmbench import Classes, ClassificationBatch


@pytest.fixture
def towers(models):
    return build.towers_of(models["clip"])


@pytest.fixture
def batch(towers):
    pixels = torch.randint(256, (6, 32, 32, 3), dtype=torch.uint8, generator=torch.manual_seed(0))
    images = SimpleNamespace(pixels=pixels, features=normalize(towers.image(pixels, None)[0]))
    anchors = normalize(towers.plain_texts([f"the {name}" for name in build.NAMES]))
    return ClassificationBatch(images, Classes(build.NAMES, anchors, torch.arange(5)), torch.arange(6) % 5)


def test_the_rate_is_tiny_for_an_epoch_and_then_a_cosine_by_epoch(towers):
    optimizer, schedule = build.method("coop", towers, epochs=4).optimizer([], steps=8)
    rates = []
    for _ in range(8):
        rates.append(schedule.get_last_lr()[0])
        optimizer.step(), schedule.step()
    by_epoch = [1e-5, 0.002, 0.001 * (1 + math.cos(math.pi / 4)), 0.001]
    assert rates == pytest.approx([rate for rate in by_epoch for _ in range(2)])
    assert (optimizer.defaults["momentum"], optimizer.defaults["weight_decay"]) == (0.9, 5e-4)


def test_kgcoop_adds_eight_times_the_drift_from_the_template(towers, batch):
    coop, kgcoop = build.method("coop", towers), build.method("kgcoop", towers)
    texts = coop.embed_classes(batch.classes)
    torch.testing.assert_close(
        coop.loss(batch), cross_entropy(towers.scale * batch.images.features @ texts.T, batch.labels)
    )
    drift = 1 - torch.cosine_similarity(texts, batch.classes.features).mean()
    torch.testing.assert_close(kgcoop.loss(batch) - coop.loss(batch), 8 * drift)
    torch.testing.assert_close(
        build.method("kgcoop", towers, template="a photo of a {}.").loss(batch), coop.loss(batch)
    )


def test_cocoop_is_coop_with_each_images_own_context(towers, batch):
    cocoop, coop = build.method("cocoop", towers), build.method("coop", towers)
    found = cocoop.logits(batch.images, cocoop.embed_classes(batch.classes))
    for row in (0, 5):
        coop.prompt.context.data = cocoop.prompt.context + cocoop.meta_net(batch.images.features[row])
        torch.testing.assert_close(found[row], coop.logits(batch.images, coop.embed_classes(batch.classes))[row])


def test_maple_learns_two_tokens_and_maps_each_blocks_into_the_image_tower(towers, batch):
    maple = build.method("maple", towers)
    assert [tuple(each.shape) for each in maple.visual_prompts()] == [(2, 32)] * 2  # the model has two blocks
    gradients = torch.autograd.grad(maple.embed_images(batch.images)[:, 0].sum(), maple.parameters())
    assert len(gradients) == 6 and all(gradient.any() for gradient in gradients)


def test_promptsrcs_loss_and_final_average(towers, batch):
    method = build.method("promptsrc", towers, epochs=20, templates="a {}|the {} is")
    t, f, f0 = method.embed_classes(batch.classes), method.embed_images(batch.images), batch.images.features
    w = normalize(
        sum(towers.plain_texts([form.format(name) for name in build.NAMES]) for form in ("a {}", "the {} is"))
    )
    prompted, frozen = (towers.scale * f @ t.T), (towers.scale * f0 @ w.T).softmax(dim=1)
    divergence = (frozen * (frozen.log() - prompted.log_softmax(dim=1))).sum(dim=1).mean()
    expected = cross_entropy(prompted, batch.labels) + 25 * (t - w).abs().mean() + 10 * (f - f0).abs().mean()
    torch.testing.assert_close(method.loss(batch), expected + divergence / 5)
    for epoch in range(1, 21):
        for parameter in method.parameters():
            parameter.data.fill_(epoch**2)
        method.after_epoch(epoch)
    method.finalize()  # weights with mean 15 and deviation 1
    assert [each.mean().item() for each in method.parameters()] == pytest.approx([15**2 + 1] * 4, abs=0.01)
    assert len(set(build.method("promptsrc", towers).templates)) == 60


def test_the_linear_probe_solves_its_problem_and_takes_c_from_the_validation_shots(towers):
    def blobs(seed, count):
        labels = torch.arange(count) % 5
        features = normalize(torch.eye(16)[labels] + 0.5 * torch.randn(count, 16, generator=torch.manual_seed(seed)))
        return ClassificationBatch(SimpleNamespace(features=features), None, labels)

    train, probe = blobs(0, 40), build.method("linear-probe", towers)
    probe.fit(train, None)
    weights = probe.weights.clone().requires_grad_()
    objective = cross_entropy(probe.logits(train.images, weights), train.labels, reduction="sum")
    (objective + weights[:, :-1].square().sum() / 2).backward()
    assert probe.diagnose() == {"log10_c": 0} and weights.grad.abs().max() < 1e-3
    probe.fit(train, train)  # on its own shots, the weakest penalty wins
    strong = probe.diagnose()["log10_c"]
    probe.fit(train, blobs(1, 200))
    assert probe.diagnose()["log10_c"] < 3 < 5 < strong
    subset = probe.embed_classes(Classes(["x", "y"], None, torch.tensor([3, 1])))
    assert torch.equal(subset, probe.weights[[3, 1]]) and probe.embed_classes(Classes(["x"], None, None)) is None
