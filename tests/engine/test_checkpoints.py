"""`--checkpoint` and `export-encoder`."""

import json
import shutil

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

import caption_builders as build
import mmbench
import picture_builders
from builders import write_lines
from mmbench import UsageError, registry
from mmbench.engine.checkpoints import Wanted, find_trained
from mmbench.tasks.retrieval.export import PictureEncoder, _restored

SHORT = {"task.epochs": 2, "task.select": "last", "backbone.precision": "fp32"}


def train(method, data, backbone="tiny", seeds=(0,), **options):
    settings = SHORT | {f"method.{key}": value for key, value in ({"lr": 0.003} | options).items()}
    return mmbench.evaluate(method, "retrieval", data=data, backbone=backbone, seeds=seeds, settings=settings)


def only_test(manifest, folder):
    """The same test items, as a task that has no training data."""
    shutil.copytree(manifest.parent, folder)
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    return write_lines(folder / manifest.name, [row for row in rows if row["split"] == "test"])


def weights(row, tmp_path, run=0):
    return tmp_path / "results.db.weights" / row["runs"][run]["training"]["weights"]


@pytest.mark.parametrize(
    ("method", "name", "tuning"),
    [
        ("holistic", "tiny", "full"),
        ("holistic", "siglip", "heads"),
        ("clip", "clip", "lora"),
        ("gram", "siglip", "heads"),
    ],
)
def test_a_checkpoint_scores_elsewhere_as_it_did_at_home(models, captioned, tmp_path, method, name, tuning):
    backbone, elsewhere = models.get(name, name), only_test(captioned, tmp_path / "other")
    (home,) = train(method, captioned, backbone, tuning=tuning)
    arguments = {"data": elsewhere, "backbone": backbone, "settings": {"backbone.precision": "fp32"}}
    (away,) = mmbench.evaluate(method, "retrieval", checkpoint="retrieval", **arguments)
    assert away["protocol"] != home["protocol"] and away["metrics"] == home["metrics"] and away["seeds"] == [0]
    assert away["diagnostics"] == pytest.approx(home["diagnostics"], abs=1e-5) and away["changed"] == home["changed"]
    assert away["conditions"]["checkpoint"]["protocol"] == home["protocol"] and away["runs"][0]["training"] is None


def test_several_modalities_must_be_the_same_ones(manifest, captioned, tmp_path):
    (home,) = train("gram", manifest)
    (away,) = mmbench.evaluate(
        "gram", "retrieval", data=only_test(manifest, tmp_path / "o"), checkpoint=weights(home, tmp_path)
    )
    assert away["metrics"] == home["metrics"]
    with pytest.raises(UsageError, match="trained on video and audio and subtitle, but would get none"):
        mmbench.evaluate("gram", "retrieval", data=captioned, checkpoint="retrieval")
    with pytest.raises(UsageError, match="not trained on texts and pictures alone"):
        mmbench.evaluate("gram", "demo-base-to-novel", checkpoint="retrieval")


def test_names_files_arms_and_seeds_choose_the_weights(cli, rows, captioned, tmp_path):
    main, _ = train(["holistic", "holistic:o2m"], captioned, seeds=[3, 5])
    on_flickr = "--task flickr8k --data", build.karpathy(tmp_path / "flickr")
    shown = cli("ablate --method holistic --checkpoint retrieval", *on_flickr)
    assert "the checkpoint has no holistic:permuted" in shown.stderr
    assert "holistic (full on retrieval) lr=0.003 minus holistic:o2m" in shown.stdout
    (by_entry,) = rows("eval --checkpoint", main["entry"][:8], *on_flickr)
    files = "--checkpoint", weights(main, tmp_path), "--checkpoint", weights(main, tmp_path, 1)
    assert rows("eval", *files, *on_flickr) == [by_entry] and by_entry["seeds"] == [3, 5] and by_entry["ranked"]
    (fused,) = rows("eval --method holistic --seeds 5 --set method.fusion=max --checkpoint retrieval", *on_flickr)
    assert fused["changed"] == {"lr": 0.003, "fusion": "max"} and fused["seeds"] == [5]
    assert main["protocol"] in cli("leaderboard --task flickr8k --format csv").stdout

    train("holistic", captioned, encoder="mlp")
    assert rows("eval --method holistic --set method.lr=0.003 --checkpoint retrieval", *on_flickr)[0]["seeds"] == [3, 5]
    for words, message in {
        "--checkpoint retrieval": "Name one with --method",
        "--checkpoint retrieval --method holistic": "several trainings",
        "--checkpoint retrieval --method clip": "no weights of clip",
        "--checkpoint retrieval --method holistic:o2m --seeds 0": "has the seeds [3, 5]",
        "--checkpoint retrieval --method holistic:o2m --set method.lr=1": "no holistic:o2m that was trained with",
        "--checkpoint coco --method holistic": "Tasks with trained runs: retrieval",
        "--checkpoint absent.safetensors": "missing, damaged",
    }.items():
        assert message in cli("eval", words, *on_flickr, code=2).stderr


def test_other_weights_under_the_same_name_are_scored_again(captioned, tmp_path):
    (home,), elsewhere = train("clip", captioned), only_test(captioned, tmp_path / "other")
    (first,) = mmbench.evaluate("clip", "retrieval", data=elsewhere, checkpoint="retrieval")
    assert mmbench.evaluate("clip", "retrieval", data=elsewhere, checkpoint="retrieval") == [first]
    from mmbench.engine import weights as files
    from mmbench.engine.origin import Kept

    kept = Kept.read(weights(home, tmp_path))
    state, record = files.load(kept.path)
    files.save(kept.path, {name: each * 0.5 for name, each in state.items()}, record, (kept.origin, kept.seen()))
    (second,) = mmbench.evaluate("clip", "retrieval", data=elsewhere, checkpoint="retrieval")
    assert second["diagnostics"] != first["diagnostics"]
    content = bytearray(kept.path.read_bytes())
    content[-1] ^= 1
    kept.path.write_bytes(content)
    with pytest.raises(UsageError, match="cannot be used"):
        mmbench.evaluate("clip", "retrieval", data=elsewhere, checkpoint="retrieval", force=True)
    save_file(state, kept.path, {"checksum": "", "training": "{}"})
    with pytest.raises(UsageError, match="does not record how it was trained"):
        mmbench.evaluate("clip", "retrieval", data=elsewhere, checkpoint="retrieval")


def test_a_checkpoint_needs_the_very_backbone(models, captioned, tmp_path):
    train("clip", captioned, models["clip"])
    with pytest.raises(UsageError, match="a folder called clip"):
        mmbench.evaluate("clip", "retrieval", data=captioned, checkpoint="retrieval")
    other = shutil.copytree(models["clip"], tmp_path / "renamed")
    assert mmbench.evaluate("clip", "retrieval", data=captioned, checkpoint="retrieval", backbone=other)
    save_file({k: v + 1 for k, v in load_file(other / "model.safetensors").items()}, tmp_path / "new")
    (tmp_path / "new").replace(other / "model.safetensors")
    with pytest.raises(UsageError, match="differs"):
        mmbench.evaluate("clip", "retrieval", data=captioned, checkpoint="retrieval", backbone=other)


@pytest.mark.parametrize("number", [0, 13])  # one that was trained on, and one that selected the epoch
def test_a_checkpoint_that_has_seen_a_test_item_is_refused(captioned, tmp_path, number):
    train("clip", captioned)
    flickr, classes = build.karpathy(tmp_path / "flickr"), picture_builders.image_folder(tmp_path / "classes")
    for place in (flickr / "images" / "112000000_a.jpg", classes / "test" / "cat" / "0.png"):
        shutil.copy(captioned.parent / "pictures" / f"{number}.png", place)
    for task, data in (("flickr8k", flickr), ("image-folder", classes)):
        with pytest.raises(UsageError, match="trained or selected on 1 of these test items"):
            mmbench.evaluate("clip", task, data=data, checkpoint="retrieval")


def test_flickr8ks_photos_are_known_again_in_flickr30k(tmp_path):
    small = build.karpathy(tmp_path / "8k")
    mmbench.evaluate("clip", "flickr8k", data=small, backbone="tiny", seeds=[0], settings=SHORT)
    large = build.karpathy(tmp_path / "30k", "flickr30k", [("test", 2)], stem="{}000000")
    with pytest.raises(UsageError, match="2 of these test items: 100000000, 101000000"):
        mmbench.evaluate("clip", "flickr30k", data=large, checkpoint="flickr8k")


def test_classification_by_an_unchanged_checkpoint_is_the_zero_shot_baseline(models, captioned, tmp_path):
    train("holistic", captioned, models["siglip"], lr=1e-12, noise=0)
    arguments = {"data": picture_builders.image_folder(tmp_path / "classes"), "backbone": models["siglip"]}
    arguments["settings"] = {"backbone.precision": "fp32"}
    (plain,) = mmbench.evaluate("zero-shot", "image-folder", **arguments)
    (ours,) = mmbench.evaluate("holistic", "image-folder", checkpoint="retrieval", **arguments)
    assert ours["protocol"] == plain["protocol"] and ours["parts"] == build.KINDS
    for name in ("base", "novel", "hm"):
        assert (
            ours["metrics"][name]["values"]
            == plain["metrics"][name]["values"]
            == ours["metrics"][f"{name}_by_look"]["values"]
        )


def test_a_model_from_scratch_classifies_by_the_names_that_it_has_learned(tmp_path):
    names = picture_builders.NAMES
    rows = [
        {
            "image": str(picture_builders.picture(tmp_path / split / name / f"x{n}.png", label)),
            "split": split,
            "caption": f"a photo of a {name}.",
        }
        for split, count in (("train", 6), ("val", 1), ("test", 1))
        for label, name in enumerate(names)
        for n in range(count)
    ]
    settings = {"task.epochs": 30, "task.select": "last"}
    mmbench.evaluate(
        "holistic",
        "retrieval",
        data=write_lines(tmp_path / "m.jsonl", rows),
        backbone="tiny",
        seeds=[0],
        settings=settings,
    )
    data = picture_builders.image_folder(tmp_path / "classes", names)
    (row,) = mmbench.evaluate(
        "holistic", "image-folder", data=data, checkpoint="retrieval", settings={"task.protocol": "few-shot"}
    )
    assert row["metrics"]["accuracy"]["mean"] > 90


def embedded(tmp_path, backbone, pixels):
    (trained,), model, _ = find_trained(
        Wanted(["retrieval"], tmp_path / "results.db", backbone=backbone), registry.installed()
    )
    return PictureEncoder(*_restored(trained, model))(pixels)


@pytest.mark.parametrize(
    ("method", "name", "options", "branch"),
    [
        ("holistic", "siglip", {"tuning": "heads"}, "place"),
        ("holistic", "clip", {"tuning": "lora", "encoder": "mlp"}, "look"),
        ("clip", "clip", {"tuning": "lora"}, None),
    ],
)
def test_an_exported_model_loads_in_transformers_and_gives_the_trained_embedding(
    cli, models, captioned, tmp_path, monkeypatch, method, name, options, branch
):
    train(method, captioned, models[name], **options)
    cli(
        "export-encoder",
        tmp_path / "out",
        "--checkpoint retrieval --backbone",
        models[name],
        f"--branch {branch}" * bool(branch),
    )
    pixels = torch.randint(256, (1, 32, 32, 3), dtype=torch.uint8)
    monkeypatch.setattr("mmbench.tasks.retrieval.export.merge_adapters", lambda towers: None)
    expected = embedded(tmp_path, models[name], pixels)[0]
    inputs = transformers.AutoProcessor.from_pretrained(tmp_path / "out")(
        images=Image.fromarray(pixels[0].numpy()), return_tensors="pt"
    )
    found, before = (
        normalize(transformers.AutoModel.from_pretrained(folder).get_image_features(**inputs).pooler_output)
        for folder in (tmp_path / "out", models[name])
    )
    torch.testing.assert_close(found, expected[:, build.KINDS.index(branch)] if branch else expected, atol=1e-5, rtol=0)
    assert (found - before).abs().max() > 1e-3
    tower_class = (
        transformers.CLIPVisionModel if name == "clip" else transformers.SiglipVisionModel
    )  # as LLaVA loads it
    assert not tower_class.from_pretrained(tmp_path / "out", output_loading_info=True)[1]["missing_keys"]
    assert "not empty" in cli("export-encoder", tmp_path / "out", "--checkpoint retrieval", code=2).stderr


def test_class_tokens_are_exported_as_a_torch_program(cli, models, captioned, tmp_path):
    train("holistic", captioned, models["clip"], tuning="full")
    command = "export-encoder", tmp_path / "out", "--checkpoint retrieval --backbone", models["clip"]
    assert "--format torch" in cli(*command, code=2).stderr and not list(tmp_path.glob("*out*"))
    cli(*command, "--format torch")
    program = torch.export.load(tmp_path / "out" / "encoder.pt2").module()
    for count in (1, 5):
        pixels = torch.randint(256, (count, 32, 32, 3), dtype=torch.uint8)
        torch.testing.assert_close(program(pixels), embedded(tmp_path, models["clip"], pixels))
        assert [each.shape for each in program(pixels)] == [(count, 3, 16), (count, 16, 32)]
