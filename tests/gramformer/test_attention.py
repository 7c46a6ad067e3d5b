import itertools
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmbench.engine.provenance import Activations
from mmbench.ops import CrossmodalBlock
from mmbench_gramformer import VolumetricAttention, kernel


def flattened(weights, prefix=""):
    if prefix.endswith(("weight.", "bias.")):
        return {prefix[:-1]: torch.tensor(weights, dtype=torch.float64)}
    children = weights.items() if isinstance(weights, dict) else enumerate(weights)
    return {k: v for name, child in children for k, v in flattened(child, f"{prefix}{name}.").items()}


@pytest.mark.reference
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 1e-3)])
def test_the_layer_block_and_gradient_match_the_authors_code(shared, dtype, tolerance):
    cases = json.loads((shared / "reference/gramformer_attention.json").read_text())["cases"]
    assert cases

    def check(found, expected):
        torch.testing.assert_close(found, torch.tensor(expected, dtype=dtype), atol=tolerance, rtol=0)

    for case in cases:
        query, contexts = torch.tensor(case["query"], dtype=dtype), torch.tensor(case["context"], dtype=dtype)
        layer = VolumetricAttention(case["embed_dim"], case["num_heads"], 2, beta=case["beta"], eps=case["eps"])
        layer.to(dtype).load_state_dict(flattened(case["params"]))
        padding, blocked = (
            None if case[key] is None else torch.tensor(case[key]) for key in ("key_padding", "blocked")
        )
        output = layer(query.requires_grad_(), contexts, padding, blocked)
        check(output, case["output"])
        check(torch.autograd.grad(output.square().sum(), query)[0], case["grad_query"])
        check(layer.maps(query, contexts, padding, blocked).weights, case["attention"])
        unmasked = layer.maps(query, contexts)
        check(unmasked.volume, case["volume"])
        check(unmasked.logits, case["logits"])
        if "block" in case:
            expected = case["block"].pop("output")
            block = CrossmodalBlock(layer, case["embed_dim"]).to(dtype)
            block.load_state_dict(flattened(case["block"] | {"attention": case["params"]}))
            check(block(query, list(contexts), attn_mask=blocked), expected)


def plain(layer, query, contexts, padding, blocked, present):
    """The paper's equations, with a determinant for each pair, one sample and head at a time."""
    width, outputs = layer.embed_dim // layer.num_heads, []
    for b, x in enumerate(query):
        have = [m for m in range(layer.num_contexts) if present[b, m]]
        mixed = {m: [] for m in have}
        for head in range(layer.num_heads if have else 0):
            part = slice(head * width, (head + 1) * width)
            q = layer.query(x)[:, part] / width**0.5
            keys = torch.stack([layer.keys[m](contexts[m][b])[:, part] for m in have], dim=1)  # (S, M, D)
            spans = keys.expand(len(q), -1, -1, -1)
            if layer.score != "base":
                spans = torch.cat([q[:, None, None].expand(-1, len(keys), -1, -1), spans], dim=2)
            volume = torch.linalg.det(spans @ spans.mT).clamp_min(layer.eps).sqrt()
            scores = q @ keys.sum(dim=1).T * (layer.score != "volume-only") - layer.beta * volume
            forbidden = padding[b] | blocked
            weights = scores.masked_fill(forbidden, -1e30).softmax(dim=1) * ~forbidden
            for m in have:
                mixed[m].append(weights @ layer.values[m](contexts[m][b])[:, part])
        gated = [torch.cat(mixed[m], dim=1) * (layer.gates[m](x).sigmoid() if layer.gates else 1) for m in have]
        outputs.append(layer.out(sum(gated) / len(have) if have else torch.zeros_like(x)))
    return torch.stack(outputs)


def sample(count, seed=0, steps=5, **settings):
    torch.manual_seed(seed)
    layer = VolumetricAttention(12, 2, count, **settings).double()
    query, contexts = 2 * torch.randn(3, 4, 12).double(), 2 * torch.randn(count, 3, steps, 12).double()
    masks = torch.rand(3, steps) < 0.3, torch.rand(4, steps) < 0.3, torch.rand(3, count) < 0.7
    return layer, query.requires_grad_(), contexts.requires_grad_(), masks


VARIANTS = [{}, {"beta": 0}, {"score": "volume-only"}, {"score": "base"}, {"gate": False}, {"eps": 0.05}]


@given(
    st.integers(1, 5), st.integers(0, 999), st.integers(1, 6), st.sampled_from(VARIANTS), st.sampled_from([9, 50, 999])
)
def test_values_and_gradients_equal_a_determinant_for_each_pair(count, seed, steps, settings, block):
    layer, query, contexts, masks = sample(count, seed, steps, **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(kernel._BLOCK_PAIRS, "cpu", block)
        outputs = layer(query, contexts, *masks), plain(layer, query, contexts, *masks)
        torch.testing.assert_close(*outputs)
        inputs = [query, contexts, *layer.parameters()]
        ours, theirs = (torch.autograd.grad(each.sin().sum(), inputs, materialize_grads=True) for each in outputs)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("block", [20, 999])
def test_the_backward_pass_meets_the_same_dropout(block, monkeypatch):
    monkeypatch.setitem(kernel._BLOCK_PAIRS, "cpu", block)
    layer, query, contexts, masks = sample(2, dropout=0.4)

    def seeded(query, contexts):
        torch.manual_seed(1)
        return layer(query, contexts, *masks)

    assert torch.autograd.gradcheck(seeded, (query, contexts), fast_mode=True)
    draws = torch.stack([layer(query, contexts, *masks).detach() for _ in range(400)])
    assert draws.std(dim=0).max() > 0.05
    torch.testing.assert_close(draws.mean(dim=0), layer.eval()(query, contexts, *masks), atol=0.06, rtol=0)


def test_reordering_contexts_with_their_weights_changes_nothing():
    layer, query, contexts, (padding, blocked, present) = sample(3)
    expected = layer(query, contexts, padding, blocked, present)
    lists = {name: list(getattr(layer, name)) for name in ("keys", "values", "gates")}
    for order in map(list, itertools.permutations(range(3))):
        for name, maps in lists.items():
            setattr(layer, name, torch.nn.ModuleList(maps[index] for index in order))
        torch.testing.assert_close(layer(query, contexts[order], padding, blocked, present[:, order]), expected)


def test_masked_keys_and_missing_contexts_have_no_effect_even_as_nan():
    layer, query, contexts, (padding, _, present) = sample(3)
    spoiled = contexts.masked_fill((padding[None] | ~present.T[..., None])[..., None], torch.nan)
    assert spoiled.isnan().any()
    assert torch.equal(layer(query, spoiled, padding, None, present), layer(query, contexts, padding, None, present))


@pytest.mark.parametrize("score", ["volume", "base"])
@pytest.mark.parametrize("keys", ["zero", "duplicate", "large", "all masked"])
def test_gradients_stay_finite(keys, score):
    layer, query, contexts, _ = sample(2, score=score)
    layer.keys[1].load_state_dict(layer.keys[0].state_dict())
    layer.float()
    for each in layer.keys if keys == "zero" else ():
        each.weight.data.zero_(), each.bias.data.zero_()
    given = {"duplicate": contexts[[0, 0]], "large": 1e4 * contexts}.get(keys, contexts).float()
    output = layer(query.float(), given, torch.full((3, 5), keys == "all masked"))
    gradients = torch.autograd.grad(output.square().sum(), [query, contexts, *layer.parameters()])
    assert output.isfinite().all() and all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_half_precision_cannot_overflow_the_volume(half):
    layer, query, contexts, _ = sample(4)
    with torch.autocast("cpu", half):
        output = layer.float()(20 * query.float(), 20 * contexts.float())
        assert layer.maps(20 * query.float(), 20 * contexts.float()).volume.max() > torch.finfo(torch.float16).max
    output.float().sum().backward()
    assert output.dtype == half and output.isfinite().all() and layer.values[0].weight.grad.isfinite().all()


def test_memory_for_the_gradient_is_linear_in_the_length():
    def kept(steps):
        layer, inputs = VolumetricAttention(40, 5, 2), torch.randn(3, 1, steps, 40)
        with (activations := Activations()):
            layer(inputs[0], inputs[1:])
        return activations.bytes

    assert kept(800) == pytest.approx(2 * kept(400), rel=0.01)


def test_parameter_counts():
    def count(module):
        return sum(parameter.numel() for parameter in module.parameters())

    assert [count(VolumetricAttention(40, 5, m)) for m in (1, 2, 7)] == [(3 * m + 2) * 1640 for m in (1, 2, 7)]
    assert count(CrossmodalBlock(VolumetricAttention(40, 5, 2), 40)) == 26_280


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="8 keys have no volume in a head's 8 dimensions"):
        VolumetricAttention(40, 5, 8)
    layer, query, contexts, _ = sample(2)
    with pytest.raises(ValueError, match="resample_steps"):
        layer(query, [contexts[0], contexts[1, :, :3]])
    with pytest.raises(ValueError, match="key_padding_mask must be boolean"):
        layer(query, contexts, torch.zeros(3, 5))
