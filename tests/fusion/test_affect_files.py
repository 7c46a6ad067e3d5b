import hashlib
import os
import pickle

import numpy as np
import pytest

import fusion_builders as build
import mmbench
from mmbench import UsageError


def read(tmp_path, content, task="mosi", **settings):
    return build.plan(task, build.save_pickle(tmp_path / "data/file.pkl", content), **settings)


@pytest.mark.parametrize("aligned", [True, False])
def test_multibenchs_front_padding_is_removed(tmp_path, aligned):
    content = build.multibench(aligned)
    plan = read(tmp_path, content)
    assert plan.task.about.aligned == aligned and plan.protocol.counts["test videos"] == 4
    for row in range(7):
        name = f"test{row // 2}_{row}_{row + 1.5}"
        assert build.label_of(plan.task, name) == content["test"]["labels"][row, 0, 0]
        for modality in build.WIDTHS:
            expected = content["test"][modality][row, -build.length(row, modality, aligned) :]
            np.testing.assert_allclose(build.steps_of(plan.task, name, modality), expected, rtol=1e-6)


def test_aligned_streams_start_with_the_text_and_an_all_zero_one_is_missing(tmp_path):
    content = build.multibench()
    content["test"]["audio"][0] = np.arange(18).reshape(6, 3)
    content["test"]["vision"][0, -2] = 0
    content["test"]["vision"][1] = 0
    task = read(tmp_path, content).task
    assert build.steps_of(task, "test0_0_1.5", "audio").tolist() == [[12, 13, 14], [15, 16, 17]]
    assert build.steps_of(task, "test0_0_1.5", "vision").any(axis=1).tolist() == [False, True]
    assert len(build.steps_of(task, "test0_1_2.5", "vision")) == 0
    assert "Some samples have no vision; they stay, with it masked: 1 in test." in task.notes


def test_non_finite_values_and_samples_without_text_are_counted(tmp_path):
    content = build.multibench()
    content["test"]["audio"][0, -1] = -np.inf, np.nan, 2
    content["train"]["vision"][3, -1, 0] = 1e300
    content["train"]["text"][[1, 2]] = content["test"]["text"][6] = 0
    plan = read(tmp_path, content)
    assert build.steps_of(plan.task, "test0_0_1.5", "audio")[-1].tolist() == [0, 0, 2]
    assert "Non-finite values became 0: 2 in audio, 1 in vision." in plan.notes
    assert "Samples whose text is all zeros are left out, as in MultiBench: 2 in train, 1 in test." in plan.notes
    assert plan.protocol.n == 6 and plan.protocol.counts["training samples"] == 10
    assert read(tmp_path, content).notes == plan.notes  # and again when the converted copy is used


@pytest.mark.parametrize("aligned", [True, False])
def test_mmsas_back_padding_goes_by_the_token_mask_and_the_lengths(tmp_path, aligned):
    content = build.mmsa(aligned)
    plan = read(tmp_path, content)
    assert (plan.task.about.aligned, plan.jobs[0].conditions.backbone) == (aligned, "")
    for row in range(7):
        for modality in build.WIDTHS:
            steps = 3 + row % 4 if aligned or modality == "text" else build.length(row, modality, aligned)
            found = build.steps_of(plan.task, f"test{row // 2}$_${row}", modality)
            np.testing.assert_allclose(found, content["test"][modality][row, :steps], rtol=1e-6)


@pytest.mark.parametrize("task", ["ur-funny", "mustard"])
def test_humour_and_sarcasm_are_positive_from_one(tmp_path, task):
    content = build.multibench()
    for arrays in content.values():
        arrays["labels"] = np.resize([-1, 0, 0.5, 1, 2], (len(arrays["id"]), 1))
        arrays["id"] = [f"1_{row}".encode() for row in range(len(arrays["id"]))]
    plan = read(tmp_path, content, task)
    assert [build.label_of(plan.task, f"test/1_{row}") for row in range(5)] == [0, 0, 0, 1, 1]
    assert plan.protocol.main_metric == "accuracy" and len(set(plan.protocol.examples["samples"].clusters)) == 7


def test_utterances_cluster_by_video_however_ids_are_written(tmp_path):
    content = build.multibench()
    content["test"]["id"] = ["c7UH_rxdZv4_1", "c7UH_rxdZv4_22", "abcdefghi_1", "abcdefghi_2", "v[0]", "v[1]", "v$_$3"]
    samples = read(tmp_path, content).task.samples
    assert samples.groups[samples.splits == "test"].tolist() == [
        *["c7UH_rxdZv4"] * 2,
        "abcdefghi_1",
        "abcdefghi_2",
        *"vvv",
    ]


def test_published_sizes_are_standard_and_each_kind_of_features_is_its_own_protocol(tmp_path):
    def published(text):
        return {
            split: {"labels": np.ones((size, 1, 1)), "id": [f"{split}{row}" for row in range(size)]}
            | {
                name: np.ones((size, 2, width), np.float16)
                for name, width in (("text", text), ("audio", 5), ("vision", 20))
            }
            for split, size in (("train", 1284), ("valid", 229), ("test", 686))
        }

    content = published(300)
    content["test"]["text"][0] = 0
    glove, bert, other = (read(tmp_path, each).protocol for each in (content, published(768), published(9)))
    assert glove.deviations == bert.deviations == [] and other.deviations == ["other features (text 9)"]
    assert len({glove.key, bert.key, other.key}) == 3


def test_misa_files_keep_their_splits_and_a_lone_one_is_divided_by_video(tmp_path, models):
    for name, videos in {"train": range(4), "dev": [4], "test": [5]}.items():
        build.save_pickle(tmp_path / f"misa/{name}.pkl", build.misa(videos))
    protocol = build.plan("mosi", tmp_path / "misa", backbone=models["bert"]).protocol
    assert sorted(protocol.examples["samples"].ids) == ["video5[0]", "video5[1]", "video5[2]"] and not protocol.held_out
    plan = read(tmp_path, build.misa(), backbone=models["bert"])
    videos = [set(plan.task.samples.groups[rows]) for rows in plan.task.rows.values()]
    assert sorted(map(len, videos)) == [1, 1, 4] and len(set.union(*videos)) == 6
    assert len(plan.protocol.held_out) == 3 and "1 of its 6 videos" in plan.protocol.deviations[-1]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_pickle_protocol_gives_one_result_and_the_files_hash_is_kept(tmp_path, protocol):
    content = build.multibench()
    content["test"]["id"] = [tuple(each) for each in content["test"]["id"]]  # NumPy scalars
    path = build.save_pickle(tmp_path / "other.pkl", content, protocol)
    (row,) = mmbench.evaluate("constant", "mosi", data=path)
    assert row["protocol"] == read(tmp_path, build.multibench()).protocol.key
    assert row["runs"][0]["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_cannot_run_code(tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = build.save_pickle(tmp_path / "file.pkl", build.multibench() | {"extra": MakesAFolder()}, protocol)
    with pytest.raises(UsageError, match=r"asks for \w+\.mkdir, which could run code"):
        build.plan("mosi", path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_pickle_is_reported_plainly(tmp_path, cli, share):
    whole = pickle.dumps(build.multibench())
    (path := tmp_path / "mosi_data.pkl").write_bytes(whole[: int(share * len(whole))])
    assert "is truncated" in cli("eval --method constant --task mosi --data", path, code=2).stderr
    path.write_bytes(whole)
    cli("eval --method constant --task mosi --data", path)


def test_other_faults_are_named(tmp_path):
    def spoiled(split, **changes):
        content = build.multibench()
        content[split] = {k: v for k, v in (content[split] | changes).items() if v is not None}
        return content

    for content, message in [
        ({"train": {}}, "must be a dictionary of train, valid and test"),
        (spoiled("test", audio=None), "lacks an entry that its layout needs: audio"),
        (spoiled("test", labels=np.ones((6, 1))), "7 ids, 6 labels"),
        (spoiled("test", labels=np.full((7, 1), np.nan)), "label 0 is not a number"),
        (spoiled("test", audio=np.ones((7, 6, 9))), r"A step of audio is \(9,\) float32 in the test split"),
        (spoiled("test", id=build.multibench()["train"]["id"][:7]), r"repeated \(the first in test and train\)"),
    ]:
        with pytest.raises(UsageError, match=message):
            read(tmp_path, content)
    (tmp_path / "data/file.pkl").write_text("<html>Quota exceeded</html>")
    with pytest.raises(UsageError, match="is not a pickle of arrays"):
        build.plan("mosi", tmp_path / "data")
    build.save_pickle(tmp_path / "data/second.pkl", {})
    with pytest.raises(UsageError, match=r"several pickles, whose results differ: file\.pkl, second\.pkl"):
        build.plan("mosi", tmp_path / "data")


@pytest.mark.parametrize(
    ("task", "file"),
    [
        ("mosi", "mosi_data.pkl"),
        ("mosei", "mosei_senti_data.pkl"),
        ("ur-funny", "humor.pkl"),
        ("mustard", "sarcasm.pkl"),
        ("avmnist", "image/{train,test}_data.npy"),
        ("mujoco-push", "gentle_push_1000.hdf5"),
        ("vision-touch", "<run>_<n>_1000.h5"),
    ],
)
def test_a_missing_dataset_says_where_to_get_it_and_how_to_lay_it_out(cli, tmp_path, task, file):
    for data in ([], ["--data", tmp_path]):
        message = cli(f"eval --method constant --task {task}", *data, code=2).stderr
        assert file in message and "github.com/pliang279/MultiBench" in message and f"$MMBENCH_DATA/{task}" in message
