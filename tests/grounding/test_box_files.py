import json
import os
import pickle
import shutil

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

import box_builders as build
from box_builders import plan
from builders import write_json
from mmbench import UsageError
from mmbench.tasks.grounding.layouts import read_own

TESTS = {split: size for split, size in build.SIZES.items() if split != "train"}


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    return write_json(path, content)


def sentences(found, split):
    return sorted((e.text, *e.boxes) for scene in found.task.scenes[split] for e in scene.expressions)


def test_mdetrs_files_give_corner_boxes_and_clusters_by_picture(refcoco):
    found = plan("refcoco", refcoco)
    assert list(found.protocol.counts.values()) == [9, 6, 6, 7, 12, 4, 2] and found.protocol.main_metric == "val_acc50"
    assert all(list(box) == pytest.approx(build.true_box(text)) for text, box in sentences(found, "val"))
    assert found.protocol.examples["val"].clusters == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert "val 9 (not 10,834)" in found.protocol.deviations[0]
    assert set(found.protocol.held_out) < {f"coco-{number}" for number in range(1, 7)}  # never val
    assert found.protocol.identity["setting"] == {
        "candidates": "free",
        "labels": "original",
        "supervision": "fine-tuned",
    }


@pytest.mark.parametrize("below", ["", "refcoco"])
def test_the_refer_pickle_is_the_same_protocol(refcoco, tmp_path, below):
    root = build.refer(tmp_path / "refer")
    assert plan("refcoco", root / below).protocol.key == plan("refcoco", refcoco).protocol.key
    with pytest.raises(UsageError, match="Found no refcoco\\+"):
        plan("refcoco+", root / below)


def test_true_candidates_are_another_protocol_and_include_objects_without_a_sentence(refcoco, tmp_path):
    every, referred = (plan("refcoco", data, candidates="true") for data in (build.refer(tmp_path / "r"), refcoco))
    assert [len(each.task.scenes["val"][0].objects) for each in (every, referred)] == [3, 2]
    assert len({every.protocol.key, referred.protocol.key, plan("refcoco", refcoco).protocol.key}) == 3
    assert "only the objects" in referred.protocol.deviations[-1] and len(every.protocol.deviations) == 1


def test_a_pickle_that_names_a_function_is_refused(tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    root = build.refer(tmp_path / "refer")
    (root / "refcoco" / "refs(unc).p").write_bytes(pickle.dumps([Runs()]))
    with pytest.raises(UsageError, match="could run code"):
        plan("refcoco", root)
    assert not (tmp_path / "ran").exists()


def test_cleaned_labels_drop_faulty_sentences_and_are_another_protocol(tmp_path):
    root = build.mdetr(tmp_path / "data")
    build.mdetr(root, sizes=TESTS, start=7, file="{}_{}_reviewed.json", quality=lambda text: int("first" not in text))
    original, cleaned = plan("refcoco", root), plan("refcoco", root, labels="cleaned")
    assert (original.protocol.n, cleaned.protocol.n) == (21, 14) and original.protocol.key != cleaned.protocol.key
    assert sentences(cleaned, "train") == sentences(original, "train")
    assert any("leave out 7 faulty" in note for note in cleaned.notes)


def hub_rows(root, embedded):
    for number, split in build.numbered(TESTS, 7):
        content = build.draw(root, number).read_bytes()
        for ann, ((x, y, w, h), texts) in enumerate(build.scene(number)[1]):
            name = build.file_name(number)
            if embedded:
                row = {"image": {"bytes": content}, "file_name": name.replace(".", f"_{ann}."), "question": "?"}
                yield split, row | {"answer": texts, "bbox": [x, y, w, h]}
            else:
                row = {"image_path": f"coco/train2014/{name}", "sentences": [{"sent": text} for text in texts]}
                yield "test", row | {"bbox": [x, y, x + w, y + h], "split": split}


def write_parquet(folder, rows):
    (folder / "data").mkdir(parents=True)
    for file in {file for file, _ in rows}:
        parquet.write_table(
            pa.Table.from_pylist([row for own, row in rows if own == file]), folder / "data" / f"{file}-0.parquet"
        )
    return folder


@pytest.mark.parametrize("embedded", [True, False])
def test_both_hub_forms_give_the_same_protocol_as_files(tmp_path, embedded):
    copy = write_parquet(tmp_path / "hub" / "copy", list(hub_rows(tmp_path / "pictures", embedded)))
    found = plan("refcoco", None, "whole-image", hub=copy, images=None if embedded else tmp_path / "pictures")
    files = plan("refcoco", build.mdetr(tmp_path / "files", sizes=TESTS, start=7), "whole-image")
    assert found.protocol.key == files.protocol.key and found.protocol.identity["setting"]["supervision"] == "none"


def test_a_hub_copy_whose_pictures_may_show_the_answer_is_refused(tmp_path):
    rows = list(hub_rows(tmp_path / "pictures", True))
    rows[1][1]["image"] = {"bytes": rows[1][1]["image"]["bytes"] + b"drawn"}
    with pytest.raises(UsageError, match="may show the answer"):
        plan("refcoco", write_parquet(tmp_path / "hub" / "copy", rows), "whole-image")


def test_one_set_trains_and_all_three_test_unless_their_pictures_overlap(tmp_path):
    root = build.mdetr(tmp_path / "data", sizes=build.SIZES | {"train": 8})
    build.mdetr(root, "refcoco+", TESTS, start=9)
    build.mdetr(root, "refcocog", {"val": 2, "test": 2}, start=7)  # pictures 7 and 8 train RefCOCO
    with pytest.raises(UsageError, match="2 training pictures are also in a test split: coco-7, coco-8"):
        plan("refcoco", root, targets="all")
    found = plan("refcoco", root, targets="all", overlap="drop")
    assert list(found.protocol.examples)[3:] == [
        *(f"refcoco+_{split}" for split in TESTS),
        "refcocog_val",
        "refcocog_test",
    ]
    assert sorted(s.id for split in ("train", "held-out") for s in found.task.scenes[split]) == [
        f"coco-{n}" for n in range(1, 7)
    ]
    other = plan("refcoco+", root, train="refcoco")
    assert other.protocol.counts["training pictures"] == 6 and "trained on refcoco" in other.protocol.deviations


@pytest.mark.parametrize("how", ["by id", "by content"])
def test_other_training_data_is_checked_for_test_pictures(refcoco, tmp_path, how):
    own = build.detections(tmp_path / "own")
    assert plan("refcoco", refcoco, train=own).protocol.identity["setting"]["supervision"] == "unknown"
    if how == "by id":  # under COCO's 2017 name, and encoded anew
        Image.open(build.draw(tmp_path, 8)).save(own.parent / "images" / "000000000008.png")
        edit(own, lambda content: content["images"][0].update(file_name="000000000008.png"))
    else:
        shutil.copy(build.draw(tmp_path, 8), own.parent / "images" / build.file_name(50))
    with pytest.raises(UsageError, match="1 training pictures are also in a test split"):
        plan("refcoco", refcoco, train=own)


def test_o365_captions_are_lower_cased_fall_back_to_the_label_and_merge(tmp_path):
    path = build.detections(tmp_path, [1, 2], captions=True)
    edit(path, lambda content: [content["annotations"][row].pop("caption") for row in (2, 3)])
    found = plan("grounding", path, "whole-image")
    assert [(text, len(boxes)) for text, *boxes in sentences(found, "test")] == [
        ("block", 2),
        ("left thing 1", 1),
        ("right thing 1", 1),
    ]
    assert any("1 test expressions have several boxes" in note for note in found.notes)


def test_a_users_file_reads_the_same_however_it_was_saved(tmp_path):
    path = build.detections(tmp_path, captions=True)
    key = plan("grounding", path, "whole-image").protocol.key

    def loosely(content):
        content["images"].reverse()
        for row, old in enumerate(content["annotations"]):
            x, y, w, h = old["bbox"]
            content["annotations"][row] = {
                "Image_ID": str(old["image_id"]),
                "BBox": [x, y, str(x + w), y + h],
                "Caption": f" {old['caption']}\n",
            }

    path.write_text("\ufeff" + edit(path, loosely).read_text())
    assert plan("grounding", tmp_path, "whole-image", box_format="xyxy").protocol.key == key
    with pytest.raises(UsageError, match="far outside their pictures"):
        plan("grounding", path, "whole-image")


@pytest.mark.parametrize(
    ("change", "message", "left"),
    [
        (lambda c: c["annotations"][0].update(bbox=[5, 5, 0, 3]), "annotation 1 has the box", 11),
        (lambda c: c["annotations"][0].update(bbox=[5, 5, float("nan"), 3]), "no area", 11),
        (lambda c: c["images"][0].update(width=640), "it is 49x82, but its boxes are for 640x82", 10),
        (lambda c: c["images"][0].update(file_name="absent.jpg"), "absent.jpg: there is no such picture", 10),
        (lambda c: c["annotations"][0].update(image_id=999), "images that it does not list: 999", None),
        (lambda c: c["images"][1].update(id=50), "the id 50 is used twice", None),
        (lambda c: [a.update(bbox=[0.1, 0.2, 0.5, 0.5]) for a in c["annotations"]], "between 0 and 1", None),
    ],
)
def test_faulty_annotations_stop_the_run_and_are_skipped_only_on_request(tmp_path, change, message, left):
    path = edit(build.detections(tmp_path, captions=True), change)
    with pytest.raises(UsageError, match=message):
        plan("grounding", path, "whole-image")
    if left:
        assert plan("grounding", path, "whole-image", missing="skip").protocol.n == left


VALUES = st.recursive(
    st.none() | st.integers(-2, 3) | st.floats() | st.sampled_from(["", "a.jpg", "x", "1", "\x00"]),
    lambda inner: st.lists(inner, max_size=4),
    max_leaves=6,
)
KEYS = ("id", "image_id", "bbox", "caption", "file_name", "width", "category_id", "tokens_positive", "caption_quality")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2),
    st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2),
)
def test_any_values_give_scenes_or_our_own_error(tmp_path, image, annotation):
    image = {"id": 1, "file_name": "a.jpg", "width": 4, "height": 4, "caption": "a b"} | image
    annotations = [{"image_id": 1, "bbox": [0, 0, 1, 1]} | annotation] * 2
    try:
        found = read_own(
            write_json(tmp_path / "a.json", {"images": [image], "annotations": annotations}), "test", False, None
        )
    except UsageError:
        return
    assert all(
        e.text and x1 < x2 and y1 < y2
        for s in found.splits["test"]
        for e in s.expressions
        for x1, y1, x2, y2 in e.boxes
    )


def test_a_limit_keeps_whole_pictures_from_every_split(refcoco):
    protocol = plan("refcoco", refcoco, limit=4).protocol
    assert protocol.partial and list(protocol.counts.values())[:4] == [3, 6, 3, 4]


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("folder", "task", "counts"),
    [
        ("refcoco", "refcoco", [508, 301, 287, 154, 315, 315, 35]),
        ("refcoco", "refcoco+", [506, 298, 268, 154]),
        ("refcoco", "refcocog", [309, 540, 237, 54, 54, 6]),
        ("second_samples/refcoco", "refcoco", [79, 35, 41, 20, 54, 54, 6]),
    ],
)
def test_the_real_samples_are_read_whole(shared, folder, task, counts):
    assert list(plan(task, shared / "data" / folder, "whole-image").protocol.counts.values()) == counts


@pytest.mark.parametrize("layout", ["{split}.json", "{split}/{split}.json", "{split}/_annotations.coco.json"])
def test_splits_that_number_their_pictures_alike_each_get_their_own(tmp_path, layout):
    for split, start in (("train", 0), ("valid", 21)):
        content = json.loads(build.detections(tmp_path / "draft", range(start, start + 5), captions=True).read_text())
        for number, image in enumerate(content["images"]):
            (tmp_path / "own" / split).mkdir(parents=True, exist_ok=True)
            shutil.move(tmp_path / "draft" / "images" / image["file_name"], tmp_path / "own" / split / f"{number}.jpg")
            image["file_name"] = f"{number}.jpg"
        write_json(tmp_path / "own" / layout.format(split=split), content)
    scenes = plan("grounding", tmp_path / "own").task.scenes
    assert [{scene.path.parent.name for scene in scenes[split]} for split in ("train", "val")] == [{"train"}, {"valid"}]
