import h5py
import numpy as np
import pytest

import fusion_builders as build
import mmbench
from mmbench import UsageError


@pytest.fixture
def read(tmp_path):
    return lambda arrays, **settings: build.plan("fusion", build.save_npz(tmp_path / "own.npz", arrays), **settings)


def changed(**changes):
    """The arrays with, in every split, each named one made by a function of that split's arrays, or left out."""
    arrays = build.own_arrays()
    for split in build.SIZES:
        own = {key.split("/")[1]: array for key, array in arrays.items() if key.startswith(split)}
        arrays |= {f"{split}/{name}": make and make(own) for name, make in changes.items()}
    return {key: array for key, array in arrays.items() if array is not None}


def mask_of(own):
    return np.arange(5) < own["lengths"][:, None]


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update({key: array.astype(object) if array.dtype.kind == "U" else array for key, array in arrays.items()})
    return path


def joined(arrays):
    names = [key.split("/")[1] for key in arrays if key.startswith("train")]
    whole = {name: np.concatenate([arrays[f"{split}/{name}"] for split in build.SIZES]) for name in names}
    whole["Split"] = np.repeat([" Training", "DEV", "test"], list(build.SIZES.values()))
    order = np.random.default_rng(0).permutation(24)
    return {name: array[order] for name, array in whole.items()}


def test_however_the_arrays_are_saved_the_protocol_is_the_same(tmp_path, read):
    arrays = build.own_arrays()
    clean = read(arrays)
    assert clean.task.about.aligned and clean.task.modalities == ["audio", "motion"] and clean.protocol.n == 7
    np.testing.assert_array_equal(
        build.steps_of(clean.task, "test-2", "audio"), arrays["test/audio"][2][: arrays["test/lengths"][2]]
    )
    for split in build.SIZES:
        build.save_npz(tmp_path / f"files/{split}.npz", {k.split("/")[1]: v for k, v in arrays.items() if split in k})
        (tmp_path / "nested" / split).mkdir(parents=True)
    for key, array in arrays.items():
        np.save(tmp_path / "nested" / key, array)
    (tmp_path / "files/._train.npz").write_text("what macOS adds")
    places = [
        tmp_path / "files",
        tmp_path / "nested",
        save_hdf5(tmp_path / "a.H5", arrays),
        save_hdf5(tmp_path / "b.hdf5", joined(arrays)),
    ]
    assert {build.plan("fusion", place).protocol.key for place in places} == {clean.protocol.key}

    def in_front(name):
        return lambda own: np.stack(
            [np.roll(each, 5 - n, axis=0) for each, n in zip(own[name], own["lengths"], strict=True)]
        )

    variants = {
        "other names": {" ".join(key.split("/")[::-1]).title().replace("Labels", "Y"): v for key, v in arrays.items()},
        "a split array": joined(arrays),
        "zero padding alone": changed(lengths=None),
        "front padding": changed(lengths=None, audio=in_front("audio"), motion=in_front("motion")),
        "a mask": changed(lengths=None, mask=lambda own: mask_of(own).astype(float)),
        "one modality's lengths": changed(lengths=None, audio_lengths=lambda own: own["lengths"][:, None]),
        "padded with NaN": changed(audio=lambda own: np.where(mask_of(own)[..., None], own["audio"], np.nan)),
        "doubles and bytes": changed(
            audio=lambda own: own["audio"].astype(">f8"), ids=lambda own: own["ids"].astype("S")
        ),
        "one-hot labels": changed(labels=lambda own: np.eye(2, dtype=np.uint8)[own["labels"]]),
    }
    assert {name: read(each).protocol.key for name, each in variants.items()} == dict.fromkeys(
        variants, clean.protocol.key
    )
    arrays["train/motion"][0, 0, 0] += 1
    assert read(arrays).protocol.key != clean.protocol.key


def test_streams_of_different_lengths_are_unaligned_and_gaps_keep_alignment(read):
    shorter = changed(
        lengths=None, audio_lengths=lambda own: own["lengths"], motion_lengths=lambda own: own["lengths"] * 0 + 1
    )
    task = read(shorter).task
    assert not task.about.aligned and set(task.samples.lengths("motion")) == {1}
    plan = read(shorter, aligned=True)
    row = int(shorter["test/audio_lengths"].argmax())
    assert build.steps_of(plan.task, f"test-{row}", "motion").any(axis=1).tolist() == [True, False, False, False, False]
    assert any("masked in only some aligned modalities" in note for note in plan.notes)


def test_one_modalitys_lengths_never_cut_another_short(read):
    arrays = changed(lengths=None, audio_lengths=lambda own: np.arange(len(own["ids"])) % 2)
    task = read(arrays).task
    for row, length in enumerate(build.own_arrays()["test/lengths"]):
        np.testing.assert_array_equal(
            build.steps_of(task, f"test-{row}", "motion"), arrays["test/motion"][row, :length]
        )
        assert len(build.steps_of(task, f"test-{row}", "audio")) == length * (row % 2)


def test_zero_steps_can_be_kept_and_long_sequences_cut_on_request(read):
    assert set(read(changed(lengths=None), padding="off").task.samples.lengths("audio")) == {5}
    assert any("zero steps at the ends" in note for note in read(changed(lengths=None)).notes)
    plan = read(arrays := build.own_arrays(), max_steps=2)
    row = int(arrays["test/lengths"].argmax())
    np.testing.assert_array_equal(build.steps_of(plan.task, f"test-{row}", "audio"), arrays["test/audio"][row, :2])
    assert any("task.max_steps cuts the audio" in note for note in plan.notes)


def test_vectors_pictures_and_clips_get_their_shapes(read):
    def noise(*shape):
        return lambda own: np.random.default_rng(0).integers(1, 255, (len(own["ids"]), *shape), dtype=np.uint8)

    arrays = changed(age=noise(), table=noise(7), photo=noise(6, 8, 3), clip=noise(5, 3, 6, 8), scan=noise(6, 8))
    task = read(arrays, pictures="Scan").task
    expected = {"age": (1,), "table": (7,), "photo": (3, 6, 8), "clip": (3, 6, 8), "scan": (1, 6, 8)}
    assert {name: task.samples.shapes[name] for name in expected} == expected and not task.about.aligned
    np.testing.assert_allclose(
        build.steps_of(task, "test-0", "photo")[0] * 255, arrays["test/photo"][0].transpose(2, 0, 1), 1e-6
    )
    np.testing.assert_array_equal(build.steps_of(task, "test-0", "table"), arrays["test/table"][:1])


def test_labels_decide_the_kind_of_task(read):
    def labelled(make, **settings):
        return read(changed(labels=lambda own: make(own["labels"])), **settings).protocol.main_metric

    assert labelled(lambda y: np.array(["cat", "dog"])[y]) == labelled(lambda y: y > 0) == "accuracy"
    assert (
        labelled(lambda y: y + 0.5)
        == labelled(lambda y: np.c_[y, y / 2])
        == labelled(lambda y: y, target="regression")
        == "mse"
    )
    assert labelled(lambda y: y - 0.5, target="sentiment") == "acc2_non0"
    with pytest.raises(UsageError, match="could be classes or values"):
        labelled(lambda y: y * 1.0)


def test_labels_that_differ_in_spacing_are_one_class_and_in_case_are_reported(read):
    plan = read(changed(labels=lambda own: np.resize(["cat", " cat ", "Cat", "dog"], len(own["ids"]))))
    assert plan.task.classes.tolist() == ["Cat", "cat", "dog"] and "different classes: Cat, cat." in " ".join(
        plan.notes
    )


def test_another_array_of_labels_never_becomes_an_input(read):
    arrays = changed(fine_labels=lambda own: own["labels"] + 5)
    with pytest.raises(UsageError, match=r"task\.labels=NAME"):
        read(arrays)
    task = read(arrays, labels="Fine Labels").task
    assert task.modalities == ["audio", "motion"] and task.classes.tolist() == [5, 6]
    assert "y" in read(changed(y=lambda own: own["motion"])).task.modalities  # beside `labels`, it is an axis


def test_validation_is_held_out_by_group_and_never_from_the_test_split(read):
    arrays = changed(groups=lambda own: np.array([f"{name[:2]}{row // 2}" for row, name in enumerate(own["ids"])]))
    plan = read({key: array for key, array in arrays.items() if "valid" not in key})
    held = sorted(int(name.removeprefix("train-")) for name in plan.protocol.held_out)
    assert len(held) == 2 and held[0] // 2 == held[1] // 2 and plan.protocol.counts["training samples"] == 10
    plan = read({key.replace("train", "dev"): array for key, array in arrays.items() if "valid" not in key})
    assert plan.protocol.n == 7 and "valid is trained on" in plan.protocol.deviations[-1]


def test_overlap_between_training_and_test_is_reported(read):
    arrays = changed(groups=lambda own: np.arange(len(own["ids"])))
    for name in ("audio", "motion", "lengths"):
        arrays[f"test/{name}"][3] = arrays[f"train/{name}"][0]
    notes = " ".join(read(arrays).notes)
    assert "7 test groups also have training samples" in notes and "very inputs of a training sample: test-3." in notes


FAULTS = {
    "belong to no split: audio": build.own_arrays() | {"audio": np.ones(3)},
    "needs a name of its own": build.own_arrays() | {"Audio_Train": np.ones(3)},
    "The test split lacks motion": {k: v for k, v in build.own_arrays().items() if k != "test/motion"},
    "needs a train and a test split": {k: v for k, v in build.own_arrays().items() if "test" not in k},
    "must all have a row for each sample": changed(labels=lambda own: own["labels"][1:]),
    "Expected one array called labels": changed(labels=None),
    "whole number from 0 to 5 for each sample, but holds 6": changed(lengths=lambda own: own["lengths"] * 0 + 6),
    "A mask is True at the valid steps": changed(lengths=None, mask=lambda own: ~mask_of(own)),
    "Unknown modality in video_mask": changed(video_mask=mask_of),
    "is not a number": changed(labels=lambda own: np.where(own["labels"], np.nan, 0.5)),
    "labels are empty": changed(labels=lambda own: np.array(["", "dog"])[own["labels"]]),
    "these are repeated": changed(ids=lambda own: np.arange(len(own["ids"]))),
    "pickled Python objects": changed(audio=lambda own: own["audio"].astype(object)),
    r"task\.pictures=scan": changed(scan=lambda own: np.ones((len(own["ids"]), 5, 8, 8))),
    "No training sample has any motion": changed(lengths=None, motion=lambda own: own["motion"] * 0),
    "training split 1": changed(labels=lambda own: own["labels"] * 0),
    "16,385 steps, but at most 16,384": changed(long=lambda own: np.ones((len(own["ids"]), 16_385, 1), bool)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(read, message):
    with pytest.raises(UsageError, match=message):
        read(FAULTS[message])


@pytest.mark.parametrize("name", ["own.npz", "own.h5"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = (save_hdf5 if name == "own.h5" else build.save_npz)(tmp_path / name, build.own_arrays())
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UsageError, match=f"{name}; it is damaged, cut short"):
        build.plan("fusion", path)


def test_an_hdf5_file_cannot_draw_on_another(tmp_path):
    save_hdf5(tmp_path / "other.h5", {"x": np.ones(7)})
    with h5py.File(path := save_hdf5(tmp_path / "own.h5", build.own_arrays()), "a") as file:
        file["test/extra"] = h5py.ExternalLink("other.h5", "x")
    with pytest.raises(UsageError, match="is stored in another file"):
        build.plan("fusion", path)


def test_values_in_any_unit_are_learned_alike(tmp_path):
    arrays, errors = build.own_arrays({"train": 64, "valid": 16, "test": 16}), []
    for scale, offset in ((1, 0), (1e4, 1e6)):
        labels = {f"{s}/labels": offset + scale * arrays[f"{s}/audio"][:, 0, 0].astype(float) for s in build.SIZES}
        data, settings = build.save_npz(tmp_path / "own.npz", arrays | labels), {"task.epochs": 12, "task.noise": "off"}
        (row,) = mmbench.evaluate("early-fusion", "fusion", data=data, seeds=[0], settings=settings)
        errors.append(row["metrics"]["mse"]["mean"] / scale**2)
    assert errors[0] == pytest.approx(errors[1], rel=1e-3) and errors[0] < 0.9 * arrays["test/audio"][:, 0, 0].var()
