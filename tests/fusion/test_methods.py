"""Every registered fusion method and arm, as a model."""

import functools
import itertools
from dataclasses import replace

import pytest
import torch

import fusion_builders as build
from mmbench import FusionBatch, FusionInputs, MethodSpec, Stream, UsageError, registry
from mmbench.engine.choices import choose

SMALL = {"hidden": 7, "head": 9, "factor": 3, "rank": 2, "fused": 5, "width": 12, "heads": 2, "layers": 2}
SPECS = [spec for spec in registry.installed().all(MethodSpec) if spec.family == "fusion"]
NAMES = [choice.name for choice in choose([s.name for s in SPECS], "fusion", registry.installed(), with_arms=True)]
SHAPES = {"audio": (3,), "text": (5,), "vision": (1, 4, 6)}
# Each list is one modality's lengths. Every modality is missing somewhere, and the last sample has none at all.
ALIGNED = [[4, 2, 0, 5, 1, 0], [4, 2, 3, 0, 1, 0], [4, 0, 3, 5, 1, 0]]
UNALIGNED = [[6, 2, 0, 5, 1, 0], [3, 4, 3, 0, 1, 0], [2, 0, 7, 4, 3, 0]]


def model(name, context, **settings):
    torch.manual_seed(0)
    (choice,) = choose([name], "fusion", registry.installed(), with_arms=False)
    options = choice.options(SMALL | settings)
    return choice.spec.load()(options, replace(context, shapes={}) if name == "constant" else context).eval()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("layout", ["aligned", "unaligned", "per-step", "causal"])
def test_padding_and_the_rest_of_the_batch_never_change_an_output(name, layout):
    context = build.context(SHAPES, aligned=layout in ("aligned", "per-step"), per_step=layout == "per-step")
    method = model(name, context, **({"causal": True} if layout == "causal" else {}))
    inputs = build.inputs(context, ALIGNED if context.aligned else UNALIGNED)
    expected = method(inputs)
    assert expected.shape == (*inputs.target_shape, 2) and expected.isfinite().all()
    for row in range(6):
        own = {m: Stream(s.values[[row]], s.mask[[row]], s.keys[[row]]) for m, s in inputs.streams.items()}
        lengths = {m: max(1, int(s.mask.sum())) for m, s in own.items()}
        lengths = dict.fromkeys(lengths, max(lengths.values())) if context.aligned else lengths
        for extra in (0, 9):
            streams = {m: stream.padded_to(lengths[m] + extra) for m, stream in own.items()}
            for stream in streams.values():
                stream.values[~stream.mask] = torch.nan
            found = method(FusionInputs(streams, (1, lengths["text"] + extra)[: 1 + context.per_step]))[0]
            valid = slice(lengths["text"] if context.per_step else None)
            torch.testing.assert_close(found[valid], expected[row][valid], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "constant"])
def test_every_weight_gets_a_finite_gradient_and_every_modality_matters(name):
    context = build.context(SHAPES, aligned=False)
    method, inputs = model(name, context), build.inputs(context, UNALIGNED)
    for modality, stream in inputs.streams.items():
        changed = replace(inputs, streams=inputs.streams | {modality: stream.with_values(stream.values + 1)})
        assert not torch.allclose(method(changed)[0], method(inputs)[0], atol=1e-7, rtol=0), modality
    method.train().loss(FusionBatch(inputs, torch.ones(6, 2))).backward()
    for key, parameter in method.named_parameters():
        assert parameter.grad.isfinite().all(), key
        # Softmax ignores a key's bias, and volumes ignore the query if only the base is used.
        assert parameter.grad.any() or ".key" in key, key


@pytest.mark.parametrize("name", [name for name in NAMES if name != "constant"])
def test_mixed_precision_gives_nearly_the_same_loss(name):
    context = build.context(SHAPES, aligned=False)
    method, batch = model(name, context), FusionBatch(build.inputs(context, UNALIGNED), torch.ones(6, 2))
    with torch.autocast("cpu", torch.bfloat16):
        loss = method.loss(batch)
    loss.backward()
    assert loss.item() == pytest.approx(method.loss(batch).item(), rel=0.05)
    assert all(parameter.grad.isfinite().all() for parameter in method.parameters())


def test_padding_does_not_enter_the_cnns_batch_statistics():
    context = build.context(SHAPES)
    method, inputs = model("late-fusion", context).train(), build.inputs(context, ALIGNED)
    padded = replace(inputs, streams={name: stream.padded_to(20) for name, stream in inputs.streams.items()})
    torch.testing.assert_close(method(padded), method(inputs))


@pytest.mark.parametrize(
    ("name", "count"),
    [(name, count) for name in NAMES for count in (1, 2, 6) if name != "constant" and (name, count) != ("mult", 1)],
)
def test_any_number_of_modalities_works(name, count):
    context = build.context({f"m{index}": (3,) for index in range(count)})
    outputs = model(name, context, layers=1)(build.inputs(context, [[3, 2]] * count))
    assert outputs.shape == (2, 2) and not torch.equal(*outputs)


def test_lmf_is_tfn_with_a_low_rank_tensor():
    context = build.context(SHAPES)
    lmf, tfn, inputs = model("lmf", context), model("tfn", context), build.inputs(context, ALIGNED)
    tensor = torch.einsum("r,rao,rbo,rco->abco", lmf.weights[0], *lmf.factors).flatten(end_dim=2)
    tfn.load_state_dict({k: v for k, v in lmf.state_dict().items() if not k.startswith("head")}, strict=False)
    lmf.head = tfn.head = torch.nn.Identity()
    product = tfn(inputs)
    torch.testing.assert_close(lmf(inputs), product @ tensor + lmf.bias)
    vectors = [vector[0].tolist() for vector in tfn.vectors(tfn.embed(inputs.streams))]
    expected = [functools.reduce(float.__mul__, each) for each in itertools.product(*vectors)]
    assert product[0].tolist() == pytest.approx(expected, abs=1e-6) and product[5].tolist() == [1] + [0] * 63


def test_default_sizes_are_multibenchs():
    context = build.context({"audio": (74,), "text": (300,), "vision": (35,)})

    def default(name):
        spec = registry.installed().method(name, "fusion")
        return spec.load()(spec.options(), context)

    late = default("late-fusion")
    assert (late.encoders.widths, late.head[0].out_features) == ([200, 600, 70], 870)
    assert default("tfn").head[0].weight.shape == (512, 8000)
    assert [tuple(each.shape) for each in default("lmf").factors] == [(32, 33, 128), (32, 129, 128), (32, 33, 128)]
    mult = default("mult")
    assert [len(stack.blocks) for stack in (*mult.crossing, *mult.memories)] == [4] * 9
    digits = replace(build.context({"audio": (1, 112, 112), "image": (1, 28, 28)}), steps={"audio": 1, "image": 1})
    late = model("late-fusion", digits, hidden=None, head=None)
    assert (late.encoders.widths, late.head[0].out_features) == ([192, 48], 100)


def test_sizes_that_cannot_work_are_refused():
    many = build.context({f"m{index}": (3,) for index in range(8)})
    with pytest.raises(UsageError, match="outer product would have 214,358,881 features"):
        model("tfn", many, factor=10)
    with pytest.raises(UsageError, match=r"method\.width=16 or more"):
        model("gramformer", many)


def test_shuffling_keeps_each_samples_steps_and_depends_on_its_key_alone():
    stream = build.inputs(build.context({"a": (1,)}), [[5] * 600]).streams["a"]
    stream = stream.with_values(torch.arange(5.0).expand(600, 5)[..., None])
    orders = stream.padded_to(9).shuffled().values[:, :5, 0]
    assert (orders.sort().values == torch.arange(5)).all() and len(orders.unique(dim=0)) > 110  # of 120
    assert torch.equal(
        Stream(stream.values[7:9], stream.mask[7:9], stream.keys[7:9]).shuffled().values[..., 0], orders[7:9]
    )
