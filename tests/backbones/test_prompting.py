import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw
from torch.nn.functional import normalize

from mmbench import TextPrompt, UsageError
from mmbench.engine.provenance import Activations
from picture_builders import towers_of

NAMES = ["dog", "sea lion", "b2"]
KINDS = ["clip", "siglip", "tiny"]


@pytest.fixture(params=KINDS)
def towers(request, models):
    return towers_of(models.get(request.param, "tiny"))


def plain(tower, texts):
    parts = [tower.prepare(text) for text in texts]
    return normalize(tower(tower.collate(parts), torch.tensor([part.length for part in parts]))[0].float())


def pixels(count=3):
    return torch.randint(256, (count, 32, 32, 3), dtype=torch.uint8, generator=torch.manual_seed(0))


@pytest.mark.parametrize("tokens", [None, 2])
def test_a_context_of_the_templates_own_tokens_gives_the_backbones_features(towers, tokens):
    prompt = TextPrompt(towers, "a view of", tokens)
    expected = plain(towers.text, [f"a view of {name}." for name in NAMES])
    torch.testing.assert_close(prompt(NAMES), expected)
    torch.testing.assert_close(normalize(towers.plain_texts([f"a view of {name}." for name in NAMES])), expected)
    assert [name for name, _ in prompt.named_parameters()] == ["context"] == list(prompt.state_dict())


def test_the_context_takes_the_place_of_the_words(towers):
    prompt, other = TextPrompt(towers, "b c"), TextPrompt(towers, "d e")
    prompt.load_state_dict(other.state_dict())
    torch.testing.assert_close(prompt(NAMES), plain(towers.text, [f"d e {name}." for name in NAMES]))


@pytest.mark.realdata
def test_real_siglip_is_reproduced_with_six_context_tokens_and_has_patches_that_localise():
    towers, names = towers_of("siglip"), ["Annual Crop Land", "737-300", "dog"]
    folder = "google/siglip-base-patch16-224"
    model, tokenizer = (
        transformers.SiglipModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    ids = tokenizer([f"a photo of a {name}." for name in names], padding="max_length", return_tensors="pt").input_ids
    prompt = TextPrompt(towers, "a photo of a")
    with torch.no_grad():
        torch.testing.assert_close(prompt(names), normalize(model.text_model(ids).pooler_output), atol=1e-5, rtol=0)
        assert len(prompt.context) == 6 and towers.scale == pytest.approx(117.33, abs=0.01)
        picture = Image.new("RGB", (224, 224), "white")
        ImageDraw.Draw(picture).ellipse((16, 16, 96, 96), "red")
        ImageDraw.Draw(picture).rectangle((128, 128, 208, 208), "blue")
        patches = towers.image.with_patches(torch.from_numpy(np.array(picture))[None], torch.zeros(1))[1]
        cosines = (normalize(patches[0]) @ plain(towers.text, ["a red circle", "a blue square"]).T).view(14, 14, 2)
    disc, square = cosines[1:6, 1:6].mean(dim=(0, 1)), cosines[8:13, 8:13].mean(dim=(0, 1))
    assert disc[0] > disc[1] + 0.03 and square[1] > square[0] + 0.03


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_deep_prompts_equal_a_pass_written_out(models, kind):
    towers, generator = towers_of(models[kind]), torch.manual_seed(0)
    first, second = torch.randn(2, 3, 32, generator=generator)
    vision = towers.image.model
    states = torch.cat([vision.embeddings(towers.image.normalise(pixels())), first.expand(3, -1, -1)], dim=1)
    states = vision.encoder.layers[0](vision.pre_layrnorm(states) if kind == "clip" else states, None)
    states = vision.encoder.layers[1](torch.cat([states[:, :-3], second.expand(3, -1, -1)], dim=1), None)[:, :-3]
    states = vision.post_layernorm(states)
    expected = towers.image.projection(states[:, 0]) if kind == "clip" else vision.head(states)
    torch.testing.assert_close(towers.prompted_images(pixels(), [first, second]), normalize(expected))

    text, start, part = towers.text.model, towers.text.markers[0], towers.text.prepare("a view dog")
    ids = towers.text.collate([part])
    causal = torch.full((1, 1, ids.shape[1], ids.shape[1]), -torch.inf).triu(1) if kind == "clip" else None
    states = text.embeddings.token_embedding(ids)
    states[:, start : start + 3] = first
    states = text.encoder.layers[0](text.embeddings(inputs_embeds=states), causal)
    states[:, start : start + 3] = second
    states = text.final_layer_norm(text.encoder.layers[1](states, causal))[:, -1]
    expected = towers.text.projection(states) if kind == "clip" else text.head(states)
    torch.testing.assert_close(
        towers.prompted_texts("a view", ["dog"], first, [second], ending=""), normalize(expected)
    )
    # No hook is left behind.
    torch.testing.assert_close(towers.prompted_images(pixels(), []), normalize(towers.image(pixels(), None)[0]))
    assert not any(
        each._forward_hooks or each._forward_pre_hooks for each in (*towers.text.blocks, *towers.image.blocks)
    )


def test_passes_give_the_values_and_gradients_of_one_with_bounded_memory(towers):
    names, shift = [f"{a}{b}" for a in "abcd" for b in "efg"], torch.randn(2, towers.text.token_width) * 0.1
    prompt, visual = TextPrompt(towers, "a", depth=2), [torch.randn(2, towers.image.token_width).requires_grad_()]
    found = []
    for size in (1000, 2):
        towers.text.cpu_batch = towers.image.cpu_batch = size
        with (kept := Activations()):
            texts, images = prompt(names, shift), towers.prompted_images(pixels(7), visual)
        gradients = torch.autograd.grad(texts.sin().sum() + images.sin().sum(), [*prompt.parameters(), *visual])
        found.append((kept.bytes, texts, images, *gradients))
    torch.testing.assert_close(found[0][1:], found[1][1:], atol=1e-4, rtol=1e-4)
    assert found[1][0] < found[0][0] / 3 and all(gradient.any() for gradient in found[0][3:])
    alone = towers.prompted_texts(
        "a", names, prompt.unit * (prompt.context + shift[1]), [prompt.unit * each for each in prompt.deep]
    )
    torch.testing.assert_close(found[0][1][1], alone)


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_patch_features_are_what_the_tower_would_pool_from_that_patch_alone(models, kind):
    tower = towers_of(models[kind]).image
    pooled, patches, _ = tower.with_patches(pixels(), None)
    assert torch.equal(pooled, tower(pixels(), None)[0]) and patches.shape == (3, 16, tower.width)
    vision = tower.model
    output = vision(pixel_values=tower.normalise(pixels()), output_hidden_states=True)
    if kind == "siglip":
        expected = vision.head(output.last_hidden_state.reshape(48, 1, -1))
    else:
        last = vision.encoder.layers[-1]
        alone = last.self_attn(last.layer_norm1(output.hidden_states[-2][:, 1:].reshape(48, 1, -1)))[0]
        expected = tower.projection(vision.post_layernorm(alone))
    torch.testing.assert_close(patches, expected.view_as(patches))


def test_half_precision_keeps_float32_prompts_and_the_exact_scale(models):
    half, full = towers_of(models["clip"], "bf16"), towers_of(models["clip"])
    prompt = TextPrompt(half, "a view")
    (texts := prompt(NAMES)).sum().backward()
    assert texts.dtype == prompt.context.grad.dtype == torch.float32 and half.scale == full.scale == pytest.approx(
        14.285, abs=0.01
    )
    torch.testing.assert_close(texts, TextPrompt(full, "a view")(NAMES), atol=0.03, rtol=0)


def test_random_context_has_the_embeddings_scale_and_nothing_is_cut_silently(models):
    towers = towers_of("tiny")
    prompt = TextPrompt(towers, "", 16)
    assert (prompt.context.std().item(), prompt.unit) == pytest.approx((0.02, 5), rel=0.1)
    with pytest.raises(UsageError, match="more than the text encoder's 64 tokens"):
        TextPrompt(towers, "a", 63)(["sea lion"])
    with pytest.raises(UsageError, match="no context to learn"):
        TextPrompt(towers, "")


def test_siglips_frozen_pooling_head_does_not_copy_its_weights_for_each_patch(models):
    towers = towers_of(models["siglip"])
    with torch.profiler.profile(record_shapes=True) as profile:
        towers.prompted_images(pixels(), [])
    shapes = [shape for event in profile.events() for shape in event.input_shapes]
    assert [64, 32] in shapes and [
        16,
        32,
        64,
    ] not in shapes  # the key and value maps, and a copy for each of 16 patches
