"""The Triton programs beside the equations in float64. With TRITON_INTERPRET=1 they run on a CPU."""

import pytest
import torch

from mmbench.ops import attention_bias, orthonormalise

pytestmark = pytest.mark.triton
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BETA, EPS = 1.5, 1e-8


def inputs_of(queries, keys, width, contexts, value_width=None):
    torch.manual_seed(0)
    vectors = torch.randn(contexts, 2, 2, keys, width) / width**0.5
    directions, base_squared = orthonormalise(vectors.unbind())
    base_squared[..., ::7] = 0  # the clamp is in force there
    value = torch.randn(2, 2, keys, value_width or contexts * width)
    return [torch.randn(2, 2, queries, width), vectors.sum(dim=0), value, base_squared, *directions]


def tiled(inputs, bias=None, dropout=0.0, seed=0):
    from mmbench_gramformer.tiles import TiledAttention

    if bias is not None:
        bias = bias.to(DEVICE).expand(2, 1, inputs[0].shape[2], -1)
    return TiledAttention.apply((BETA, EPS, dropout), seed, bias, *(each.to(DEVICE) for each in inputs)).cpu()


def plain(inputs, bias=None, factors=1):
    q, key, value, base_squared, *directions = (each.double() for each in inputs)
    height = q.square().sum(dim=3, keepdim=True) - sum((q @ each.mT).square() for each in directions)
    logits = q @ key.mT - BETA * (height * base_squared[:, :, None]).clamp_min(EPS).sqrt()
    return (((logits if bias is None else logits + bias).softmax(dim=3) * factors) @ value).float()


def with_gradients(attend, inputs, *more):
    inputs = [each.clone().requires_grad_() for each in inputs]
    output = attend(inputs, *more)
    return output, *torch.autograd.grad(output.sin().sum(), inputs)


@pytest.mark.parametrize(
    ("queries", "keys", "width", "contexts", "masks"),
    [
        (70, 150, 8, 2, "none"),
        (70, 150, 8, 2, "keys"),
        (33, 70, 10, 3, "pairs"),
        (1, 2, 20, 1, "none"),
        (64, 64, 32, 2, "keys"),
    ],
)
def test_outputs_and_gradients(queries, keys, width, contexts, masks):
    inputs = inputs_of(queries, keys, width, contexts)
    padding, pairs = torch.rand(2, keys) < 0.3, torch.rand(queries, keys) < 0.3
    padding[0, : keys // 2] = True  # whole tiles without a key
    chosen = {"none": (None, None), "keys": (padding, None), "pairs": (padding, pairs)}[masks]
    bias = attention_bias(*chosen, torch.float32)[0]
    found = with_gradients(tiled, inputs, bias)
    torch.testing.assert_close(found, with_gradients(plain, inputs, bias), atol=2e-5, rtol=1e-4)
    assert all(map(torch.equal, found, with_gradients(tiled, inputs, bias), strict=True))


def test_dropout_has_its_rate_and_is_the_same_in_every_pass():
    inputs = inputs_of(70, 64, 8, 2, value_width=64)
    revealing = [*inputs[:2], torch.eye(64).repeat(2, 2, 1, 1), *inputs[3:]]
    kept, other = (tiled(revealing, None, 0.25, seed) > 0 for seed in (2, 4))
    assert kept.float().mean() == pytest.approx(0.75, abs=0.015)
    for one, another in (
        (kept, other),
        (kept[0], kept[1]),
        (kept[:, 0], kept[:, 1]),
        kept.chunk(2, 2),
        kept.chunk(2, 3),
    ):
        assert (one & another).float().mean() == pytest.approx(0.75**2, abs=0.02)
    found, expected = with_gradients(tiled, inputs, None, 0.25, 2), with_gradients(plain, inputs, None, kept / 0.75)
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)
