import copy

import pytest
import torch
from torch.nn.functional import normalize

from mmbench import Features, RetrievalContext, UsageError
from mmbench.backbones import loaders, tiny
from mmbench_holistic.method import Holistic
from mmbench_holistic.options import HolisticOptions

KINDS = ("a", "b", "c")


def tower_of(models, name):
    torch.manual_seed(0)
    load = tiny.load_tiny if name == "tiny" else getattr(loaders, f"load_{name}")
    tower = load(models.get(name), torch.float32)["image"].eval()
    with torch.no_grad():  # biases start at zero, which would hide one that is left out
        for parameter in tower.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return tower


def holistic(tower, pretrained=True, **options):
    widths = {"image": tower.width}, frozenset(["image"]), 0, {"image": tower.token_width}
    context = RetrievalContext(tower.width, *widths, 0, None, KINDS, tower.top(), pretrained)
    return Holistic(HolisticOptions(**options), context).eval()


def pixels(tower, count=3):
    return torch.randint(256, (count, *tower.size, 3), dtype=torch.uint8)


def branches(method, tower, values):
    return method.read_pictures(tower.trunk_states(values))[0]


def assert_reproduces(tower, atol, **options):
    values = pixels(tower, 2)
    with torch.no_grad():
        found, own = branches(holistic(tower, noise=0, **options), tower, values), normalize(tower(values, None)[0])
    assert found.shape[1] == options.get("branches", len(KINDS))
    torch.testing.assert_close(found, own[:, None].expand_as(found), atol=atol, rtol=0)


@pytest.mark.parametrize(
    ("name", "options"),
    [("siglip", {}), ("siglip", {"encoder": "mlp"}), ("clip", {"encoder": "mlp"}), ("clip", {"branches": 1})],
)
def test_without_noise_every_branch_is_the_backbones_embedding(models, name, options):
    assert_reproduces(tower_of(models, name), 1e-6, **options)


@pytest.mark.realdata
def test_both_variants_reproduce_the_real_siglip():
    from mmbench.backbones.resolve import model_folder

    tower = loaders.load_siglip(model_folder("google/siglip-base-patch16-224"), torch.float32)["image"].eval()
    for encoder in ("class-tokens", "mlp"):
        assert_reproduces(tower, 1e-5, encoder=encoder, branches=5)


def test_class_tokens_see_the_patches_and_themselves_but_not_each_other(models):
    tower = tower_of(models, "clip")
    method, values = holistic(tower, noise=1), pixels(tower)
    states = torch.cat([method.encoder.tokens.expand(3, -1, -1), tower.trunk_states(values)], dim=1)
    states = tower.model.pre_layrnorm(states)
    for layer in tower.blocks:  # one query at a time, with only the keys that it may see
        rows = []
        for row in range(states.shape[1]):
            seen = [row] + [other for other in range(states.shape[1]) if other != row and (row >= 3 or other >= 3)]
            rows.append(layer(states[:, seen], None)[:, 0])
        states = torch.stack(rows, dim=1)
    expected = normalize(tower.projection(tower.model.post_layernorm(states[:, :3])), dim=2)
    torch.testing.assert_close(branches(method, tower, values), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("siglip", {}),
        ("siglip", {"encoder": "mlp"}),
        ("clip", {"encoder": "mlp"}),
        ("clip", {"encoder": "mlp", "forked_blocks": 1}),
    ],
)
def test_each_branch_is_the_plain_model_with_that_branchs_weights(models, name, options):
    tower = tower_of(models, name)
    method, values, before = holistic(tower, noise=0.5, **options), pixels(tower), copy.deepcopy(tower.state_dict())
    with torch.no_grad():
        found = branches(method, tower, values)
        assert (found[:, 0] - found[:, 1]).abs().max() > 1e-3
        for number, kind in enumerate(KINDS):
            method.write_top(kind)
            torch.testing.assert_close(normalize(tower(values, None)[0]), found[:, number])
            tower.load_state_dict(before)


@pytest.mark.parametrize("name", ["tiny", "clip", "siglip"])
@pytest.mark.parametrize("encoder", ["class-tokens", "mlp"])
def test_from_scratch_branches_differ_and_pictures_do_not_mix(models, name, encoder):
    tower = tower_of(models, name)
    method, values = holistic(tower, pretrained=False, encoder=encoder, noise=0), pixels(tower)
    found = branches(method, tower, values)
    torch.testing.assert_close(branches(method, tower, values[1:2]), found[1:2])
    assert (found[:, 0] - found[:, 1]).abs().max() > 1e-2
    found[:, 2, 0].sum().backward()
    assert all(parameter.grad is not None for parameter in method.encoder.parameters())


def test_fusion_is_the_plain_mean_unless_another_is_chosen(models):
    tower, present = tower_of(models, "tiny"), torch.ones(1, dtype=torch.bool)
    items = {"image": Features(torch.tensor([[[1.0, 0], [0, 1], [-1, 0]]]), present)}

    def score(**options):
        return holistic(tower, **options).score(Features(torch.tensor([[0.6, 0.8]]), present), items).item()

    assert [score(), score(fusion="mean-norm"), score(fusion="max")] == pytest.approx([0.8 / 3, 0.8, 0.8])
    assert [score(use="a,b"), score(use="2"), score(use="c, a", fusion="max")] == pytest.approx([0.7, -0.6, 0.6])
    with pytest.raises(UsageError, match=r"no branch 'd'\. Choices: 0, 1, 2, a, b, c"):
        score(use="d")


def test_queries_part_ways_even_if_the_backbones_own_is_zero(models):
    """The real SigLIP's is, to within 2e-4: its bias does the work."""
    tower = tower_of(models, "siglip")
    with torch.no_grad():
        tower.model.head.probe.zero_()
    found = branches(holistic(tower, noise=1), tower, pixels(tower))
    assert (found[:, 0] - found[:, 1]).abs().max() > 1e-3
