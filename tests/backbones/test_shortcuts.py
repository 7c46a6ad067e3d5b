"""What the towers do to save time, each beside the plain way."""

import pytest
import torch
from transformers.activations import ACT2FN

import mmbench
from mmbench import registry
from mmbench.backbones.activation import quicken_activations
from mmbench.backbones.towers import Part


def towers_of(name, models):
    spec = next(each for each in registry.installed().all(mmbench.BackboneSpec) if each.name == name)
    return spec.load()(models[name], torch.float32)


def quickened(name, plain):
    layer = torch.nn.Module()
    layer.config, layer.activation_fn = type("Config", (), {"hidden_act": name}), plain
    quicken_activations(layer)
    return layer.activation_fn


def test_other_activations_are_left_alone():
    assert quickened("gelu", plain := ACT2FN["gelu"]) is plain


@pytest.mark.parametrize(("dtype", "rounding"), [(torch.float32, 1e-6), (torch.bfloat16, 2**-8)])
@pytest.mark.parametrize("name", ["gelu_pytorch_tanh", "quick_gelu"])
def test_the_activation_is_that_of_transformers(name, dtype, rounding):
    activation = quickened(name, ACT2FN[name])
    values = torch.cat([torch.linspace(-30, 30, 300_001), torch.tensor([-1e30, -1e6, 0, 1e6, 1e30])]).to(dtype)
    with torch.no_grad():
        found = activation(given := values.clone())
    torch.testing.assert_close(found.double(), ACT2FN[name](values.double()), atol=1e-6, rtol=rounding)
    assert found is given
    with_gradient = values.clone().requires_grad_()
    assert torch.equal(activation(with_gradient), ACT2FN[name](values)) and torch.equal(with_gradient, values)


@pytest.mark.parametrize(("name", "side"), [("siglip", "text"), ("clip", "image")])
def test_vectors_and_their_gradients_need_only_one_position_of_the_last_block(name, side, models):
    torch.manual_seed(0)
    tower, widths = towers_of(name, models)[side], []
    pictures = [Part(torch.randint(256, (*tower.size, 3), dtype=torch.uint8)) for _ in range(3 * (side == "image"))]
    parts = pictures or [tower.prepare(text) for text in ("a", "a red thing", "two dogs")]
    inputs = tower.collate(parts), torch.tensor([part.length for part in parts])
    tower.blocks[-1].mlp.register_forward_pre_hook(lambda _, given: widths.append(given[0].shape[1]))
    found = []
    for vectors in (tower.vectors(*inputs), tower(*inputs)[0]):
        found.append((vectors, torch.autograd.grad(vectors.sin().sum(), list(tower.parameters()))))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
    assert widths[0] == 1 < widths[1]


@pytest.mark.parametrize("name", ["clip", "clap", "bert", "qwen3"])
def test_padding_reaches_no_token(name, box_models):
    tower = towers_of(name, box_models)["text"].eval()
    parts = [tower.prepare(text) for text in ("a dog", "a red thing beside two dogs and a cat")]
    padded, alone = (tower(tower.collate(own), torch.tensor([p.length for p in own])) for own in (parts, parts[:1]))
    assert parts[0].length < parts[1].length
    torch.testing.assert_close((padded[0][:1], padded[1][:1, : parts[0].length]), alone[:2], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["siglip", "clip", "clap", "bert", "whisper", "qwen3", "owlvit"])
def test_no_kernel_is_fetched_from_the_hub(name, box_models, monkeypatch):
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *_, **__: pytest.fail("kernelised"))
    for tower in towers_of(name, box_models).values():
        assert not any(getattr(module, "use_kernels", False) for module in tower.train().modules())
