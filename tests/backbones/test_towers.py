"""Each adapter against the model's own processor and `get_*_features`."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize
from torch.testing import assert_close

import builders
from mmbench import UsageError
from mmbench.backbones.catalogue import BACKBONES
from mmbench.backbones.encoding import encode_parts
from mmbench.backbones.reading import read_parts
from mmbench.backbones.resolve import Backbone
from mmbench.media.audio import read_sound
from mmbench.media.sampling import Sampling
from mmbench.media.sources import Source
from mmbench.media.video import read_frames
from mmbench.options import BackboneOptions

TEXTS = ["a view", "Thing 12 moves, fast!", "word " * 80]


def resolve(reference, **options):
    return Backbone(str(reference), BackboneOptions(**options), BACKBONES)


def load(checkpoint):
    return {name: tower.eval() for name, tower in checkpoint.spec.load()(checkpoint.folder, torch.float32).items()}


@torch.no_grad()
def encode(tower, sources, tokens=0, **sampling):
    parts = [read_parts(tower, source, Sampling(**sampling)) if source else [] for source in sources]
    return encode_parts(tower, parts, tokens, torch.device("cpu"))


def assert_same_direction(ours, output):
    assert_close(ours, normalize(output.pooler_output.detach(), dim=1), atol=1e-5, rtol=0)


def check_text_and_pictures(checkpoint, tmp_path, length):
    towers = load(checkpoint)
    pil = {"siglip": transformers.SiglipImageProcessorPil, "clip": transformers.CLIPImageProcessorPil}
    loaders = transformers.AutoModel, transformers.AutoTokenizer, pil[checkpoint.spec.name]
    model, tokenizer, processor = (loader.from_pretrained(checkpoint.folder) for loader in loaders)
    ids = tokenizer(TEXTS, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
    ours = encode(towers["text"], [Source("text", text) for text in TEXTS]).pooled
    assert_same_direction(ours, model.get_text_features(input_ids=ids["input_ids"]))
    assert [towers["text"].prepare(text).truncated for text in TEXTS] == [False, False, True]

    rng = np.random.default_rng(0)
    pictures = [Image.fromarray(rng.integers(0, 256, (*size, 3), dtype=np.uint8)) for size in ((50, 83), (61, 40))]
    for index, picture in enumerate(pictures):
        picture.save(tmp_path / f"{index}.png")
    ours = encode(towers["image"], [Source("image", path=tmp_path / f"{index}.png") for index in range(2)]).pooled
    assert_same_direction(ours, model.get_image_features(**processor(pictures, return_tensors="pt")))

    path = builders.clip(tmp_path / "clip.mp4")
    frames = processor(read_frames(path, lambda times: [0, 2]), return_tensors="pt")
    expected = normalize(normalize(model.get_image_features(**frames).pooler_output, dim=1).mean(dim=0), dim=0)
    assert_close(encode(towers["image"], [Source("video", path=path)], frames=2).pooled[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["siglip", "clip"])
def test_text_pictures_and_video_match_transformers(models, tmp_path, name):
    check_text_and_pictures(resolve(models[name]).main, tmp_path, 24)


@pytest.mark.realdata
def test_real_siglip_matches_transformers(tmp_path):
    check_text_and_pictures(resolve("siglip").main, tmp_path, 64)


def test_clap_matches_transformers(models, tmp_path):
    towers = load(resolve(models["clap"]).main)
    model, processor = (
        transformers.ClapModel.from_pretrained(models["clap"]),
        transformers.AutoProcessor.from_pretrained(models["clap"]),
    )
    ids = processor.tokenizer(TEXTS, padding=True, max_length=32, truncation=True, return_tensors="pt")
    assert_same_direction(
        encode(towers["text"], [Source("text", t) for t in TEXTS]).pooled, model.get_text_features(**ids)
    )
    path = builders.wav(tmp_path / "a.wav", builders.tone(seconds=3))
    mel = processor.feature_extractor(read_sound(path, 48_000), sampling_rate=48_000, return_tensors="pt")
    ours = encode(towers["audio"], [Source("audio", path=path)], tokens=4)
    assert_same_direction(ours.pooled, model.get_audio_features(**mel))
    assert ours.tokens.shape == (1, 4, towers["audio"].token_width)


def test_whisper_averages_over_the_sound_and_not_its_padding(models, tmp_path):
    tower = load(resolve("tiny", audio=str(models["whisper"])).provider("audio"))["audio"]
    path = builders.wav(tmp_path / "a.wav", builders.tone(seconds=0.5))
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(models["whisper"])
    mel = extractor(read_sound(path, 16_000), sampling_rate=16_000, return_tensors="pt")["input_features"]
    states = transformers.WhisperModel.from_pretrained(models["whisper"]).encoder(mel).last_hidden_state.detach()
    assert_close(encode(tower, [Source("audio", path=path)]).pooled, normalize(states[:, :25].mean(dim=1), dim=1))


@pytest.mark.parametrize(("seconds", "windows", "starts"), [(10.02, 2, [0]), (25, 1, [10]), (35, 2, [0, 20])])
def test_sound_windows_follow_the_frame_rule(tmp_path, seconds, windows, starts):
    tower = load(resolve("tiny").main)["audio"]
    tower.prepare = lambda sound: round(float(sound[0]) * 100)
    path = builders.wav(tmp_path / "ramp.wav", np.arange(seconds * 16_000) / 16_000 / 100)
    assert read_parts(tower, Source("audio", path=path), Sampling(audio_windows=windows)) == starts


@pytest.mark.parametrize("kind", ["text", "audio", "video"])
def test_features_do_not_depend_on_the_rest_of_the_batch(tmp_path, kind):
    sources = {
        "text": lambda n: Source("text", "word " * n),
        "audio": lambda n: Source("audio", path=builders.wav(tmp_path / f"{n}.wav", builders.tone(seconds=n / 4))),
        "video": lambda n: Source("video", path=builders.clip(tmp_path / f"{n}.mp4", n, frames=n)),
    }[kind]
    short, long = sources(2), sources(11)
    tower = load(resolve("tiny").main)["image" if kind == "video" else kind]
    alone, together = (
        encode(tower, batch, tokens=5, frame_rule="per-second") for batch in ([short], [long, None, short])
    )
    assert together.present.tolist() == [True, False, True]
    assert not together.pooled[1].any() and not together.token_mask[1].any()
    assert_close(vars(together[2:]), vars(alone), atol=1e-5, rtol=0)


def test_small_passes_give_the_gradient_of_one_large_pass(models, tmp_path):
    tower = load(resolve(models["clip"]).main)["image"]
    sources = [Source("video", path=builders.clip(tmp_path / f"{n}.mp4", n)) for n in range(3)]
    parts = [read_parts(tower, source, Sampling(frames=3)) for source in sources]
    results = []
    for tower.cpu_batch in (9, 2):
        features = encode_parts(tower, parts, 4, torch.device("cpu"))
        loss = (features.pooled @ features.pooled.T).logsumexp(dim=1).sum() + features.tokens.square().mean()
        results.append([features.pooled, *torch.autograd.grad(loss, list(tower.parameters()))])
    assert_close(*results, atol=1e-5, rtol=1e-4)


def test_views_differ_from_each_other_but_never_between_calls(tmp_path):
    tower, source = (
        load(resolve("tiny").main)["image"],
        Source("video", path=builders.clip(tmp_path / "a.mp4"), digest="a"),
    )
    plain, one, again, two = (read_parts(tower, source, Sampling(frames=1), view)[0].values for view in (0, 1, 1, 2))
    assert torch.equal(one, again) and not torch.equal(one, plain) and not torch.equal(one, two)


def test_the_revision_follows_the_content_and_not_the_place(models, tmp_path):
    copy = shutil.copytree(models["clip"], tmp_path / "elsewhere")
    assert resolve(copy).main.revision == resolve(models["clip"]).main.revision
    settings = next(copy.glob("*processor_config.json"))
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"changed": True}))
    assert resolve(copy).main.revision != resolve(models["clip"]).main.revision


def test_absent_weights_are_an_error_and_never_random(models, tmp_path):
    copy = shutil.copytree(models["clip"], tmp_path / "clip")
    weights = load_file(copy / "model.safetensors")
    save_file({k: v.clone() for k, v in weights.items() if k != "text_projection.weight"}, copy / "model.safetensors")
    with pytest.raises(UsageError, match="text_projection"):
        load(resolve(copy).main)


@pytest.mark.parametrize("name", ["clip", "siglip", "clap"])
def test_a_folder_without_its_tokeniser_is_an_error(models, tmp_path, name):
    copy = shutil.copytree(models[name], tmp_path / name, ignore=shutil.ignore_patterns("tokenizer*", "*.model"))
    with pytest.raises(UsageError, match="save_pretrained"):
        load(resolve(copy).main)


def test_unusable_backbones_are_explained(tmp_path):
    builders.write_json(tmp_path / "gpt2/config.json", {"model_type": "gpt2"})
    for reference, message in {
        "siglp": "Did you mean 'siglip'",
        "whisper": "backbone.audio=whisper",
        tmp_path / "gpt2": "is a gpt2 model",
        tmp_path: "needs a config.json",
        tmp_path / "absent": "does not exist",
    }.items():
        with pytest.raises(UsageError, match=message):
            resolve(reference)
