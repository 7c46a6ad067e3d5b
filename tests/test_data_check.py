import json
import shutil

import numpy as np
import pytest

import box_builders
import fusion_builders
import mmbench
import picture_builders
import quick
from builders import write_lines


def test_one_report_has_every_fault_of_a_manifest(manifest, tmp_path, cli):
    folder = shutil.copytree(manifest.parent, tmp_path / "données d'été")
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    (folder / "c1.mp4").unlink()
    (folder / "c23.mp4").write_bytes(b"broken")
    shutil.copy(folder / "c2.mp4", folder / "c3.mp4"), shutil.copy(folder / "c4.mp4", folder / "c24.mp4")
    result = cli("data check --task retrieval --json --data", write_lines(folder / "m.jsonl", rows), code=2)
    report = json.loads(result.stdout)
    found = report["findings"]
    assert report["counts"] == {"train": 16, "val": 6, "test": 7} and not report["usable"]
    assert {line.split(": ")[1] for line in found["missing or undecodable"]} == {"c1", "c23"}
    assert [line.split(": ")[1] for line in found["without sound"]] == ["c25", "c0", "c10", "c15", "c5", "c20"]
    assert (found["duplicates"], found["equal content in several splits"]) == (
        ["train: c2 = train: c3"],
        ["train: c4 = test: c24"],
    )
    assert "Without sound (6)" in cli("data check --task retrieval --data", manifest).stdout


def test_grounding_pictures_that_are_broken_or_on_both_sides(tmp_path):
    data = box_builders.mdetr(tmp_path / "data")
    pictures = sorted(data.rglob("*.jpg")) or sorted(data.rglob("*.png"))
    pictures[0].write_bytes(b""), shutil.copy(pictures[1], pictures[-1])
    found = mmbench.check_data("refcoco", data=data)["findings"]
    assert "known format" in " ".join(found["missing or undecodable"]) and found["non-standard"]
    assert len(found["equal content in several splits"]) == 1


def test_class_folders_are_decoded_whole_and_not_only_the_shots(tmp_path):
    data = picture_builders.image_folder(tmp_path / "data")
    assert mmbench.check_data("image-folder", data=data)["usable"]
    (broken := sorted(data.glob("train/*/*"))[-1]).write_bytes(b"x")
    assert broken.name in mmbench.check_data("image-folder", data=data)["findings"]["missing or undecodable"][0]


def test_fusion_ids_in_two_splits_and_absent_modalities(tmp_path):
    arrays = fusion_builders.own_arrays()
    arrays["test/ids"] = np.array(["train-0", *arrays["test/ids"][1:]])
    arrays["valid/lengths"][2] = 0
    found = mmbench.check_data("fusion", data=fusion_builders.save_npz(tmp_path / "own.npz", arrays))["findings"]
    assert found["ids in several splits"] == ["train-0 (test, train)"] and found["without audio"] == ["val: valid-2"]


@pytest.mark.parametrize("task", quick.METHODS)
def test_the_demos_are_sound(task, cli, shared_cache):
    assert "no duplicate and no overlap" in cli("data check", quick.words(task)).stdout
