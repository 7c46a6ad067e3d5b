import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn.functional import normalize

import box_builders as build
import builders
import mmbench
from box_builders import answering
from mmbench import MMBenchError, UsageError
from mmbench.leaderboard.store import Store
from mmbench.ops import box_iou
from mmbench.storage.locations import database_path
from mmbench.tasks.grounding import scoring
from mmbench.tasks.grounding.drawing import worst_first
from mmbench.tasks.grounding.sampling import draw_expressions, swapped_texts
from mmbench.tasks.grounding.scenes import Expression, Scene

FP32 = {"backbone.precision": "fp32"}


def run(method, data, task="refcoco", backbone="tiny", **settings):
    named = {key.replace("_", ".", 1): value for key, value in settings.items()}
    return mmbench.evaluate(method, task, data=data, backbone=backbone, seeds=[0], settings=FP32 | named)[0]


def means(row):
    return {name: metric["mean"] for name, metric in row["metrics"].items()}


def stored_boxes(row, split="val"):
    store = Store(database_path(None))
    entry = next(e for protocol in store.protocols() for e in store.entries(protocol) if e.key == row["entry"])
    return scoring.unpacked(store.runs(entry)[0].details["predictions"])[split]


def test_a_plugin_that_returns_the_true_boxes_scores_100_on_pictures_that_are_not_square(refcoco):
    row = run(answering(), refcoco)
    assert len(means(row)) == 15 and means(row) == pytest.approx(dict.fromkeys(means(row), 100))
    assert row["n"] == 21 and row["clusters"] == 3 and "predictions" not in row["runs"][0]


def test_missing_inverted_and_infinite_boxes_are_misses_and_are_reported(cli, refcoco):
    def spoilt(box, text):
        wrong = {"left thing 7": None, "left thing 8": box[2:] + box[:2], "right thing 8": [0, 0, np.inf, 9]}
        return wrong.get(text, box)

    row = run(answering(spoilt), refcoco)
    assert means(row)["val_acc50"] == means(row)["val_macc"] == pytest.approx(100 * 6 / 9)
    assert [row["diagnostics"][f"{kind}_boxes"] for kind in ("missing", "non_finite", "inverted")] == [1, 1, 1]
    assert "1 missing, 1 non-finite, 1 inverted" in cli("leaderboard").stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda box, _: [each / 100 for each in box], "units of 0 to 1, but they must be in pixels"),
        (lambda box, _: box[:3], "shape"),
    ],
)
def test_boxes_in_another_unit_or_shape_are_an_error(refcoco, change, message):
    with pytest.raises(MMBenchError, match=message):
        run(answering(change), refcoco)
    assert not mmbench.results()


def test_each_threshold_counts_its_own_boundary():
    scene = Scene("a", (100, 100), (Expression("t", ((0, 0, 30, 10),)),) * 5)
    iou = scoring.overlaps(np.array([[0, 0, width, 10] for width in (15, 14.99, 22.5, 27, 60)]), [scene])
    found = {name: each.values.tolist() for name, each in scoring.metrics("v", iou).items()}
    assert found["v_acc50"] == [100, 0, 100, 100, 100] and found["v_acc75"] == [0, 0, 100, 100, 0]
    assert found["v_acc90"] == [0, 0, 0, 100, 0] and found["v_macc"] == [10, 0, 60, 90, 10]


BOXES = st.tuples(*[st.integers(0, 6)] * 2, *[st.integers(1, 6)] * 2).map(lambda b: (*b[:2], b[0] + b[2], b[1] + b[3]))


@given(BOXES, st.lists(BOXES, min_size=1, max_size=3))
def test_iou_equals_a_count_of_pixels(found, true):
    def cells(box):
        return {(x, y) for x in range(box[0], box[2]) for y in range(box[1], box[3])}

    expected = [len(cells(found) & cells(box)) / len(cells(found) | cells(box)) for box in true]
    scene = Scene("a", (12, 12), (Expression("t", tuple(true)),))
    assert scoring.overlaps(np.array([found], dtype=float), [scene]) == pytest.approx([max(expected)])
    assert box_iou(torch.tensor(found).float(), torch.tensor(true).float()).tolist() == pytest.approx(expected)


def test_a_step_has_one_expression_an_object_and_negatives_that_are_not_the_pictures_own():
    left, right = (0, 0, 1, 1), (2, 2, 3, 3)
    own = [("a", left), ("b", left), ("c", right), ("both", left), ("both", right)]
    scene, seen = Scene("x", None, tuple(Expression(text, (box,)) for text, box in own)), set()
    for seed in range(40):
        texts, boxes = draw_expressions(scene, 4, ["a", "b", "both", "c", "x", "y", "z"], np.random.default_rng(seed))
        assert sorted(box for box, _ in boxes) == [left, right] and len(set(texts)) == 4
        assert all((texts[place], box) in own for box, place in boxes)
        assert set(texts[1 + max(place for _, place in boxes) :]) <= {"x", "y", "z"}
        seen.add(frozenset(texts[place] for _, place in boxes))
    assert seen == {frozenset("ac"), frozenset("bc"), frozenset(["both"])}


def test_swapped_expressions_come_from_another_picture():
    scenes = [Scene(f"{n}.jpg", None, tuple(Expression(f"{n} {k}", ()) for k in range(n + 1))) for n in range(5)]
    swapped = swapped_texts(scenes, 0)
    assert [len(own) for own in swapped] == [1, 2, 3, 4, 5] and swapped != swapped_texts(scenes, 1)
    assert all(text[0] != str(n) for n, own in enumerate(swapped) for text in own)
    assert swapped_texts(scenes[::-1], 0) == swapped[::-1]


def test_the_floors_ignore_the_text_need_no_model_and_share_the_backbones_table(cli, refcoco):
    whole, mean = (run(name, refcoco, backbone="clip") for name in ("whole-image", "mean-box"))
    scenes = build.plan("refcoco", refcoco).task.scenes
    sizes = np.array([scene.size * 2 for scene in scenes["val"] for _ in scene.expressions])
    relative = [np.array(e.boxes[0]) / (scene.size * 2) for scene in scenes["train"] for e in scene.expressions]
    assert stored_boxes(whole) == pytest.approx(sizes * [0, 0, 1, 1])
    assert stored_boxes(mean) == pytest.approx(sizes * np.mean(relative, axis=0), rel=1e-5)
    assert whole["conditions"]["backbone"] == "" and mean["deterministic"]
    run("crop-rank", refcoco, task_candidates="true")
    run("whole-image", refcoco, task_candidates="true")
    shown = cli("leaderboard").stdout
    assert shown.count("refcoco with tiny") == shown.count("refcoco (") == 1 and "candidates=true" in shown


def asked(data, split="val"):
    return [(scene, e.text) for scene in build.plan("refcoco", data).task.scenes[split] for e in scene.expressions]


def test_owlvit_equals_one_forward_pass_for_each_sentence(refcoco, box_models):
    row = run("owlvit", refcoco, backbone_detector=str(box_models["owlvit"]))
    model = transformers.OwlViTForObjectDetection.from_pretrained(box_models["owlvit"])
    processor, expected = transformers.AutoProcessor.from_pretrained(box_models["owlvit"], backend="pil"), []
    for scene, text in asked(refcoco):
        inputs = processor(
            text=[text], images=Image.open(scene.path), truncation=True, max_length=16, return_tensors="pt"
        )
        output = model(**inputs)
        x, y, w, h = output.pred_boxes[0, output.logits.argmax()].tolist()
        expected.append(np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2]) * (scene.size * 2))
    assert stored_boxes(row) == pytest.approx(np.array(expected), abs=1e-3) and len(np.unique(expected, axis=0)) > 3
    assert row["conditions"]["encoders"]["detector"]["backbone"] == "owlvit" and row["conditions"]["backbone"] == ""
    assert run("owlvit", refcoco, backbone=box_models["owlvit"])["entry"] == row["entry"]


def test_long_queries_are_cut_and_counted(box_models, tmp_path):
    path = build.detections(tmp_path, [1], captions=True)
    path.write_text(path.read_text().replace("Left Thing 1", "a very long way to say the thing"))
    assert run("owlvit", path, "grounding", box_models["owlvit"])["diagnostics"]["truncated_expressions"] == 1


def test_crop_rank_takes_the_candidate_whose_crop_has_the_highest_cosine(refcoco, box_models):
    folder = box_models["siglip"]
    row = run("crop-rank", refcoco, backbone=folder, task_candidates="true")
    model, processor = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoProcessor.from_pretrained(folder),
    )
    for (scene, text), found in zip(asked(refcoco), stored_boxes(row), strict=True):
        crops = [Image.open(scene.path).crop(tuple(map(round, box))) for box in scene.objects]
        inputs = processor(text=[text], images=crops, padding="max_length", return_tensors="pt")
        output = model(inputs.input_ids, inputs.pixel_values)  # SigLIP takes no mask
        assert found == pytest.approx(scene.objects[(normalize(output.image_embeds) @ output.text_embeds.T).argmax()])
    assert not row["conditions"]["encoders"]
    (chance,) = mmbench.evaluate(
        "crop-rank:random", "refcoco", data=refcoco, seeds=range(20), settings={"task.candidates": "true"}
    )
    assert len(chance["seeds"]) == 20 and 35 < chance["metrics"]["val_acc50"]["mean"] < 65


def test_crop_rank_with_one_proposal_is_the_detector(refcoco, box_models):
    detector = {"backbone_detector": str(box_models["owlvit"])}
    alone, one, five = (
        run(m, refcoco, **detector, **more)
        for m, more in (("owlvit", {}), ("crop-rank", {"method_proposals": 1}), ("crop-rank", {}))
    )
    assert stored_boxes(one) == pytest.approx(stored_boxes(alone)) and stored_boxes(five) != pytest.approx(
        stored_boxes(alone)
    )
    with pytest.raises(UsageError, match="needs one model for both"):
        run("crop-rank", refcoco, backbone_image=str(box_models["resnet"]), **detector)


def test_boxes_are_drawn_where_they_lie_worst_first(cli, refcoco, tmp_path):
    request = "--method mean-box --task refcoco --backbone tiny --data", refcoco
    assert "Run `mmbench eval`" in cli("draw-boxes", tmp_path / "a.png", *request, code=2).stderr
    row = json.loads(cli("eval --json", *request).stdout)[0]
    assert "cases 1 to 5 of 9" in cli("draw-boxes", tmp_path / "a.png", *request, "--split val --count 5").stderr
    cases = worst_first({"val": stored_boxes(row)}, build.plan("refcoco", refcoco).task.scenes)
    assert [case.iou for case in cases] == sorted(case.iou for case in cases)
    first = np.asarray(Image.open(tmp_path / "a.png"))[30:270, 8:328]
    for colour, box in (((0, 255, 140), cases[0].expression.boxes[0]), ((230, 0, 140), cases[0].box)):
        down, across = np.nonzero((first == colour).all(axis=2))
        drawn = np.array([across.min(), down.min(), across.max(), down.max()]) * cases[0].scene.size[1] / 240
        assert drawn == pytest.approx(box, abs=1)


def test_two_processes_give_the_boxes_of_one(rows, tmp_path):
    data = build.mdetr(tmp_path / "data", sizes={"val": 20})
    command = "eval --method crop-rank --task refcoco --backbone tiny --set task.candidates=true --data"
    result = builders.mmbench_process(*command.split(), data, "--processes", 2, "--json")
    assert result.returncode == 0, result.stderr
    two = stored_boxes(json.loads(result.stdout)[0])
    assert np.array_equal(two, stored_boxes(rows(command, data, "--force")[0])) and len(two) == 60


def test_the_manuals_method_runs(refcoco, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/grounding.md").read_text()
    (code,), scope = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    exec(code.replace('"refcoco-folder"', repr(str(refcoco))), scope)
    assert scope["rows"][0]["metrics"]["val_miou"]["mean"] > 5


@pytest.mark.realdata
@pytest.mark.slow
def test_the_real_baselines_score_as_an_independent_script_did(shared):
    data = shared / "data/refcoco"
    assert round(means(run("whole-image", data))["val_acc50"], 1) == 8.5
    (row,) = mmbench.evaluate("owlvit", "refcoco", data=data, limit=9)
    assert sum(means(row)[f"{split}_acc50"] for split in ("val", "testA", "testB")) / 3 > 20
