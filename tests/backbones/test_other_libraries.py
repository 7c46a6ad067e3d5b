import json
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import mmbench
from mmbench import registry
from mmbench.backbones.resolve import Backbone
from mmbench.options import BackboneOptions

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)).resize((96, 64))
SHORT = {"task.epochs": 1, "task.select": "last"}


def backbone(reference, **options):
    return Backbone(str(reference), BackboneOptions(**options), registry.installed().all(mmbench.BackboneSpec))


def pooled(tower, part):
    with torch.no_grad():
        return tower.eval()(tower.collate([part]), torch.tensor([part.length]))[0]


def test_one_encoder_is_replaced_and_the_others_stay(models, captioned):
    plain, mixed = backbone(models["clip"]), backbone(models["clip"], text=str(models["bert"]))
    assert mixed.provider("image") == plain.main and mixed.main.name == "bert" and not mixed.aligned("image")
    settings = SHORT | {"backbone.text": str(models["bert"])}
    (row,) = mmbench.evaluate(
        "gram", "retrieval", data=captioned, backbone=models["clip"], seeds=[0], settings=settings
    )
    assert row["conditions"]["encoders"]["image"]["revision"] == plain.main.revision


def test_their_folders_are_known_without_their_libraries(tmp_path):
    (tmp_path / "open_clip_config.json").write_text("{}")
    assert backbone(tmp_path).main.spec.name == "open-clip"
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": {}}))
    found = backbone("tiny", image=str(tmp_path)).provider("image")
    assert found.spec.name == "timm"
    with pytest.raises(mmbench.UsageError, match="Cannot load" if find_spec("timm") else "the extra `timm`"):
        found.load(torch.float32)


@pytest.mark.extras
@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_a_timm_model_gives_timms_own_vector_and_trains(name, tmp_path, captioned, refcoco):
    import timm
    from timm.models._hub import save_for_hf

    model = timm.create_model(name).eval()
    save_for_hf(model, tmp_path / name, safe_serialization=True)
    tower = backbone("tiny", image=str(tmp_path / name)).provider("image").load(torch.float32)["image"]
    inputs = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(PICTURE)[None]
    expected = model.forward_head(model.forward_features(inputs), pre_logits=True)
    torch.testing.assert_close(pooled(tower, tower.prepare(PICTURE)), expected, atol=1e-4, rtol=0)
    settings = SHORT | {"backbone.image": str(tmp_path / name)}
    for method, task, data in (("gram:dam", "retrieval", captioned), ("mach-jepa", "refcoco", refcoco)):
        (row,) = mmbench.evaluate(method, task, data=data, backbone="tiny", seeds=[0], settings=settings)
        assert row["conditions"]["encoders"]["image"]["backbone"] == name and row["runs"][0]["training"]["steps"]


@pytest.mark.extras
def test_an_open_clip_model_gives_its_own_vectors_and_trains(tmp_path, captioned):
    import open_clip

    text = {"context_length": 8, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 1}
    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 8},
        "text_cfg": text,
    }
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), tmp_path / "open_clip_model.safetensors")
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{tmp_path}")
    towers, tokenise = backbone(tmp_path).main.load(torch.float32), open_clip.get_tokenizer(f"local-dir:{tmp_path}")
    found = (
        pooled(towers["image"], towers["image"].prepare(PICTURE)),
        pooled(towers["text"], towers["text"].prepare("a dog")),
    )
    expected = model.eval().encode_image(transform(PICTURE)[None]), model.encode_text(tokenise(["a dog"]))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert [towers["text"].prepare("dog " * count).truncated for count in (6, 7)] == [False, True]
    arguments = {"data": captioned, "backbone": tmp_path, "seeds": [0], "settings": SHORT | {"method.tuning": "full"}}
    assert len(mmbench.evaluate(["zero-shot", "clip"], "retrieval", **arguments)) == 2
    with pytest.raises(mmbench.UsageError, match="only pooled"):
        mmbench.evaluate("gram:dam", "retrieval", **arguments)
