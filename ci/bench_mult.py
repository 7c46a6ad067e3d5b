"""Our MulT beside the one in MMSA 2.2.1, which is the authors' code: equal outputs first, then training steps.

MMSA switches the authors' position codes off; they are switched on here. It pads every batch to the file's 50 steps.
"""

import importlib
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from measuring import measure, verdict
from mmbench import FusionContext, FusionInputs, Stream
from mmbench.ops import prefix_mask
from mmbench_baselines.fusion_options import MultOptions
from mmbench_baselines.mult import Mult

WIDTHS, LETTERS = {"text": 300, "audio": 74, "vision": 35}, "lav"
BATCH, STEPS, BATCHES = 32, 50, 6
# The mean length of a sample; MOSI's utterances have about 12 words.
WORKLOADS = {"utterances of MOSI's length": 12, "samples that fill all 50 steps": None}


def theirs() -> Any:
    # Its packages import every model and trainer, and with them libraries that MulT does not need.
    found = importlib.util.find_spec("MMSA")
    assert found and found.submodule_search_locations, "pip install --no-deps MMSA==2.2.1"
    for name in ("MMSA", "MMSA.models", "MMSA.models.singleTask"):
        sys.modules[name] = package = types.ModuleType(name)
        package.__path__ = [found.submodule_search_locations[0] + name.removeprefix("MMSA").replace(".", "/")]
    rates = dict.fromkeys(("attn", "relu", "res", "output"), 0.1) | {"embed": 0.2, "text": 0}
    settings = types.SimpleNamespace(
        **{f"{name}_dropout": rate for name, rate in rates.items()},
        **{f"attn_dropout_{letter}": 0.1 for letter in "av"},
        **{f"conv1d_kernel_size_{letter}": 1 for letter in LETTERS},
        use_bert=False,
        dst_feature_dim_nheads=(40, 8),
        feature_dims=list(WIDTHS.values()),
        nlevels=4,
        attn_mask=True,
        train_mode="regression",
    )
    model = importlib.import_module("MMSA.models.singleTask.MULT").MULT(settings)
    positions = importlib.import_module("MMSA.models.subNets.transformers_encoder.position_embedding")
    for name, stack in model.named_children():
        if name.startswith("trans_"):
            stack.embed_positions = positions.SinusoidalPositionalEmbedding(stack.embed_dim)
    return model


def ours() -> Mult:
    shapes = {name: (width,) for name, width in WIDTHS.items()}
    context = FusionContext(shapes, dict.fromkeys(WIDTHS, STEPS), True, "sentiment", 1, False, 0)
    return Mult(MultOptions.parse("method", {}), context)


def copy_weights(source: Any, target: Any) -> None:
    pairs = [
        (target.head.branch[0], source.proj1),
        (target.head.branch[3], source.proj2),
        (target.head.out, source.out_layer),
    ]
    for linear, letter in zip(target.projections, LETTERS, strict=True):
        linear.weight.data = getattr(source, f"proj_{letter}").weight.data[..., 0]
    names = [f"trans_{a}_with_{b}" for a in LETTERS for b in LETTERS if a != b] + [f"trans_{a}_mem" for a in LETTERS]
    for stack, name in zip([*target.crossing, *target.memories], names, strict=True):
        pairs.append((stack.norm, getattr(source, name).layer_norm))
        for block, layer in zip(stack.blocks, getattr(source, name).layers, strict=True):
            own, other = block.attention, layer.self_attn
            pairs += [(block.norm_attention, layer.layer_norms[0]), (block.norm_ffn, layer.layer_norms[1])]
            pairs += [(block.ffn_in, layer.fc1), (block.ffn_out, layer.fc2), (own.out, other.out_proj)]
            thirds = zip(
                (own.query, own.key, own.value), other.in_proj_weight.chunk(3), other.in_proj_bias.chunk(3), strict=True
            )
            for linear, weight, bias in thirds:
                linear.load_state_dict({"weight": weight, "bias": bias})
    for own, other in pairs:
        own.load_state_dict(other.state_dict())


def batches(mean_length: int | None) -> list[tuple[list[Tensor], Tensor]]:
    rng, generator, made = np.random.default_rng(0), torch.manual_seed(0), []
    for _ in range(BATCHES):
        lengths = rng.gamma(2, mean_length / 2, BATCH).round().clip(1, STEPS) if mean_length else np.full(BATCH, STEPS)
        mask = prefix_mask(torch.from_numpy(lengths), STEPS)
        made.append(
            (
                [torch.randn(BATCH, STEPS, width, generator=generator) * mask[..., None] for width in WIDTHS.values()],
                mask,
            )
        )
    return made


def predict(model: nn.Module, values: list[Tensor], mask: Tensor) -> Tensor:
    if not isinstance(model, Mult):
        return model(*values)["M"]
    longest = int(mask.sum(dim=1).max())
    streams = {
        name: Stream(each, mask, torch.zeros(BATCH)).padded_to(longest)
        for name, each in zip(WIDTHS, values, strict=True)
    }
    return model(FusionInputs(streams, (BATCH,)))


def build(make: Callable[[], nn.Module], mean_length: int | None) -> Callable[[], None]:
    model, data = make(), batches(mean_length)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def work() -> None:
        for values, mask in data:
            predict(model, values, mask).abs().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    return work


def main() -> bool:
    models, met = (theirs().eval(), ours().eval()), []
    copy_weights(*models)
    with torch.no_grad():
        expected, found = (predict(model, *batches(None)[0]) for model in models)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    print(f"With equal weights and no padding, the outputs differ by at most {(found - expected).abs().max():.0e}")
    for name, mean_length in WORKLOADS.items():
        own, other = (measure(build, make, mean_length, repeats=3).seconds / BATCHES for make in (ours, theirs))
        print(f"A training step on {name}: {own:.2f} s, and {other:.2f} s in MMSA")
        met.append(verdict(f"at least 2x faster ({other / own:.1f}x)", other >= 2 * own))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
