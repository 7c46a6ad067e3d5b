import json

import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from safetensors.torch import load_file

import box_builders as build
import builders
import mmbench
from mmbench import UsageError
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench.runtime import Runtime
from mmbench.tasks.grounding.inputs import Expressions
from mmbench_mach import jepa, plot

SHORT = {"task.epochs": 2, "task.select": "last", "task.expressions": 4, "backbone.precision": "fp32"}


def named(settings):
    return SHORT | {key.replace("_", ".", 1): value for key, value in settings.items()}


def trial(data, backbone="tiny", method="mach-jepa", **settings):
    plan = make_plan(Request([method], "refcoco", data, backbone, settings=named(settings)))
    (job,), session = plan.jobs, plan.task.session(Runtime("fp32"), plan.backbone, [])
    torch.manual_seed(0)
    built = session.trial(job.spec.load(), job.options, job.conditions, 0)
    built.model.eval()
    return built


def first_batch(built, epoch=1):
    batch = next(built.batches(epoch))
    return batch.load(list(range(len(batch.ids))))


def test_three_epochs_beat_any_choice_that_ignores_the_text(shared_cache):
    (row,) = mmbench.evaluate("mach-jepa", "demo-grounding", seeds=[0], settings={"task.epochs": 3})
    assert row["metrics"]["val_acc50"]["ci"][0] > 12.5  # one of the eight objects at random


@pytest.mark.slow
def test_the_demo_is_learned_from_scratch_and_only_with_the_right_text():
    learned, swapped = mmbench.evaluate(["mach-jepa", "mach-jepa:swapped-text"], "demo-grounding", seeds=[0])
    assert min(learned["metrics"][f"{split}_acc50"]["mean"] for split in ("val", "test")) > 85
    assert 6 < swapped["metrics"]["val_acc50"]["mean"] < 19  # one of the eight objects at random gives 12.5
    assert swapped["runs"][0]["training"] == learned["runs"][0]["training"] and learned["synthetic"]


def test_inference_runs_no_jepa_code(refcoco, monkeypatch):
    built = trial(refcoco)
    for name in ("Jepa", "Projector", "Context"):
        monkeypatch.setattr(getattr(jepa, name), "forward", lambda *_: 1 / 0)
    monkeypatch.setattr(jepa.Jepa, "loss", lambda *_: 1 / 0)
    with torch.no_grad():
        assert built.test().scores
    with pytest.raises(ZeroDivisionError):
        built.model(first_batch(built))


@pytest.mark.parametrize(
    ("name", "method"), [("tiny", "mach-jepa"), ("clip", "mach-jepa"), ("siglip", "mach-jepa:contrastive")]
)
def test_batched_expressions_give_the_boxes_of_single_ones(refcoco, box_models, name, method):
    built = trial(refcoco, box_models.get(name, name), method, method_levels=3)
    with torch.no_grad():
        for parameter in [*built.method.heads.parameters(), *built.method.boxes.parameters()]:
            parameter += torch.randn_like(parameter) * 0.3
        scenes = built.task.scenes["val"]
        texts = [["left thing 7"], ["a", "the first of 8 is a view", "word 3 moves"], ["right thing 9", "b c"]]
        together = built.method.predict(built._pictures(scenes), Expressions(built.encoders, texts))
        alone = [
            built.method.predict(built._pictures([scene]), Expressions(built.encoders, [[text]]))
            for scene, own in zip(scenes, texts, strict=True)
            for text in own
        ]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-3, rtol=0)
    assert len(together.unique(dim=0)) >= 3


def test_the_arms_start_from_the_same_weights_and_see_the_same_data(refcoco):
    arms = [trial(refcoco, method=f"mach-jepa{arm}") for arm in ("", ":mach", ":contrastive")]
    full, plain, contrastive = (each.model.state_dict() for each in arms)
    torch.testing.assert_close(plain, {name: value for name, value in full.items() if ".streams." not in name})
    torch.testing.assert_close(*({k: v for k, v in own.items() if ".heads." not in k} for own in (plain, contrastive)))
    assert len({tuple(first_batch(each, 2).expressions.texts) for each in arms}) == 1


def test_the_jepa_loss_reaches_the_embeddings_and_the_teacher_only_follows(refcoco):
    built = trial(refcoco, method_alpha=1e4, method_momentum=0.75)
    built.model.train()(first_batch(built)).backward()
    (stream,), plain = built.method.streams, trial(refcoco, method="mach-jepa:mach")
    plain.model.train()(first_batch(plain)).backward()
    assert built.method.embeddings[0][-1].weight.grad.norm() > 3 * plain.method.embeddings[0][-1].weight.grad.norm()
    assert stream.teacher.widen.weight.grad is None
    with torch.no_grad():
        stream.student.widen.weight += 1
        built.method.after_step()
    torch.testing.assert_close(stream.teacher.widen.weight, stream.student.widen.weight - 0.75)


@pytest.mark.parametrize(
    ("text", "settings", "grids"),
    [
        ("siglip", {}, [(4, 4)]),
        ("clip", {"method_levels": 3, "method_tuning": "lora"}, [(8, 8), (4, 4), (2, 2)]),
        ("bert", {"backbone_image": "resnet", "task_size": 64, "method_levels": 1}, [(4, 4)]),
        ("qwen3", {"backbone_image": "convnext", "task_size": 64, "method_tuning": "full"}, [(8, 8), (4, 4), (2, 2)]),
        ("qwen3_vl", {"backbone_image": "dinov3_convnext", "task_size": 96}, [(12, 12), (6, 6), (3, 3)]),
    ],
)
def test_it_trains_on_patch_features_and_on_separate_models(refcoco, box_models, text, settings, grids):
    settings = {key: str(box_models[value]) if key == "backbone_image" else value for key, value in settings.items()}
    assert trial(refcoco, box_models[text], **settings).method.pyramid.grids == grids
    settings = named(settings | {"task_epochs": 3}) | {"backbone.precision": "auto"}
    (row,) = mmbench.evaluate(
        "mach-jepa", "refcoco", data=refcoco, backbone=box_models[text], seeds=[0], settings=settings
    )
    assert row["runs"][0]["training"]["steps"] == 3 and len(row["runs"][0]["curves"]) == len(grids)
    assert row["diagnostics"]["non_finite_boxes"] == 0


@pytest.mark.parametrize("padded", [True, False])
def test_boxes_land_on_their_objects_on_the_canvas_and_come_back(refcoco, box_models, padded):
    built = trial(refcoco, task_size=256, **({"backbone_image": str(box_models["resnet"])} if padded else {}))
    scene = min(built.task.scenes["val"], key=lambda scene: scene.size)
    pictures, (part,) = built._pictures([scene]), built.encoders.decode([scene.source])
    box, owner = torch.tensor([build.true_box(f"right thing {scene.id[5:]}")]), torch.tensor([0])
    down, across = (part.values[..., 1] > 170).nonzero().T
    seen = torch.tensor([across.min(), down.min(), across.max(), down.max()]) / 256
    torch.testing.assert_close(pictures.to_canvas(box, owner)[0], seen, atol=0.025, rtol=0)
    torch.testing.assert_close(pictures.to_pixels(pictures.to_canvas(box, owner), owner), box)
    assert (part.values[128, 0].tolist() == [124, 116, 104]) == padded


def test_the_rank_never_passes_the_towers_width_and_is_plotted(cli, rows, refcoco, tmp_path):
    command = "ablate --method mach-jepa --task refcoco --backbone tiny --seeds 0,1 --set task.epochs=1"
    found = rows(command, "--set method.tower_width=12 --set method.gradient_draws=5 --data", refcoco)
    assert [row["method"].partition(":")[2] for row in found] == ["", "mach", "contrastive", "swapped-text"]
    for row in found:
        numbers = row["diagnostics"]
        assert 1 < numbers["features_erank"] <= numbers["features_rank"] <= numbers["features_rank_bound"] == 12
        assert ("gradient_noise_erank" in numbers) == row["options"]["jepa"]
        assert len(row["runs"][0]["curves"]["features"]) == 64
    cli("plot-spectrum", tmp_path / "spectra.png", "--task refcoco")
    plot.draw(figure := Figure(), found[:3])
    features, gradients = figure.axes
    assert Image.open(tmp_path / "spectra.png").width > 1000 and len(gradients.get_legend().get_texts()) == 3
    assert (
        f"erank {found[0]['diagnostics']['features_erank']:.1f} of at most 12"
        in features.get_legend().get_texts()[0].get_text()
    )
    assert "Run mach-jepa" in cli("plot-spectrum", tmp_path / "x.png", "--task refcocog", code=2).stderr


def test_a_checkpoint_is_scored_on_another_dataset_unless_it_has_seen_it(tmp_path):
    root, tests = build.mdetr(tmp_path / "data"), {"val": 3, "testA": 2, "testB": 2}
    build.mdetr(root, "refcoco+", tests, start=7)
    build.mdetr(root, "refcocog", {"val": 2}, start=6)
    settings = named({"task_size": 64})
    home = mmbench.evaluate(
        ["mach-jepa", "mean-box"], "refcoco", data=root, backbone="tiny", seeds=[0], settings=settings
    )
    away = mmbench.evaluate(["mach-jepa", "mean-box"], "refcoco+", data=root, checkpoint="refcoco")
    assert away[0]["metrics"] == home[0]["metrics"] and away[0]["conditions"]["preprocessing"] == {"size": 64}
    assert away[1]["metrics"]["val_miou"]["values"] == home[1]["metrics"]["val_miou"]["values"]
    assert "towers.text.words.weight" in load_file(
        tmp_path / "results.db.weights" / home[0]["runs"][0]["training"]["weights"]
    )
    with pytest.raises(UsageError, match="1 of these test items: coco-6"):
        mmbench.evaluate("mach-jepa", "refcocog", data=root, checkpoint="refcoco")
    with pytest.raises(UsageError, match="cannot be scored on demo-captions"):
        mmbench.evaluate("mach-jepa", "demo-captions", checkpoint="refcoco", settings={"task.train_items": 4})


def test_weights_from_two_processes_score_on_one_as_they_did_there(rows, tmp_path):
    data = build.mdetr(tmp_path / "data", sizes={"train": 10, "val": 18})
    command = (
        "eval --method mach-jepa --task refcoco --backbone tiny --seeds 0 --set task.epochs=3 --set task.select=last"
    )
    result = builders.mmbench_process(*command.split(), "--data", data, "--processes", 2, "--json")
    assert result.returncode == 0, result.stderr
    (two,), (one,) = json.loads(result.stdout), rows(command, "--checkpoint refcoco --data", data)
    assert one["metrics"]["val_miou"]["mean"] == pytest.approx(two["metrics"]["val_miou"]["mean"], abs=1e-4)
