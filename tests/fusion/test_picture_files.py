"""AV-MNIST, MuJoCo Push and Vision&Touch, on generated files in MultiBench's layouts."""

import h5py
import numpy as np
import pytest

import fusion_builders as build
import mmbench
from mmbench import UsageError

QUICK = {"task.epochs": 1, "task.noise": "off", "method.hidden": 8}


def avmnist(folder, dtype=np.uint8):
    rng, arrays = np.random.default_rng(0), {}
    for part, size in (("train", 24), ("test", 4)):
        arrays[f"image/{part}_data"] = rng.integers(256, size=(size, 784)).astype(dtype)
        arrays[f"audio/{part}_data"] = rng.integers(256, size=(size, 112, 112)).astype(dtype)
        arrays[f"{part}_labels"] = np.arange(size) % 10
    for name, array in arrays.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, array)
    return arrays


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_avmnist_validates_on_the_last_training_rows_and_divides_by_255(tmp_path, dtype):
    arrays = avmnist(tmp_path / "data/avmnist", dtype)
    task = build.plan("avmnist", tmp_path / "data").task
    assert sorted(task.samples.ids[task.rows["val"]]) == ["train/22", "train/23"]
    expected = arrays["image/train_data"][23].reshape(1, 1, 28, 28) / 255
    np.testing.assert_allclose(build.steps_of(task, "train/23", "image"), expected, rtol=1e-6)
    np.testing.assert_allclose(build.steps_of(task, "test/3", "audio")[0, 0], arrays["audio/test_data"][3] / 255, 1e-6)
    assert build.label_of(task, "train/23") == 3


def test_avmnist_runs_and_its_faults_are_named(tmp_path):
    avmnist(data := tmp_path / "data")
    (row,) = mmbench.evaluate("late-fusion", "avmnist", data=data, seeds=[0], settings={"task.epochs": 1})
    assert row["deviations"][0].startswith("22 / 2 / 4 train, valid and test samples, not 55,000 / 5,000 / 10,000")
    assert row["robustness"]["noise"] == {"audio": "pictures", "image": "pictures"}
    np.save(data / "test_labels", np.arange(3))
    with pytest.raises(UsageError, match="The test files differ in length"):
        build.plan("avmnist", data)
    (path := data / "audio/train_data.npy").write_bytes(path.read_bytes()[:999])
    with pytest.raises(UsageError, match=r"train_data\.npy; it is damaged, cut short"):
        build.plan("avmnist", data)
    path.unlink()
    with pytest.raises(UsageError, match=r"must hold one audio/train_data\.npy, but has 0"):
        build.plan("avmnist", data)


@pytest.fixture
def push(tmp_path):
    rng, last = np.random.default_rng(0), None
    shapes = {"image": (32, 32), "eef_pos": (3,), "force": (6,), "contact": (), "Cylinder0_pos": (3,)}
    for count, trajectories in ((1000, 3), (10, 1), (300, 2)):
        with h5py.File(tmp_path / f"gentle_push_{count}.hdf5", "w") as file:
            for number in range(trajectories):
                last = {name: rng.normal(0.5, 0.1, (43, *shape)) for name, shape in shapes.items()}
                for name, array in last.items():
                    file[f"trajectory{number}/{name}"] = array
    return last


def test_push_is_cut_into_windows_from_offsets_0_and_8(tmp_path, push):
    plan = build.plan("mujoco-push", tmp_path, standardise=False)
    assert sorted(plan.protocol.examples["samples"].ids)[4:] == [f"test/trajectory1/{at}" for at in (0, 16, 24, 8)]
    assert plan.protocol.counts["test trajectories"] == 2
    position, contact = push["eef_pos"], push["contact"][:, None]
    expected = {
        "image": push["image"][8:24, None],
        "position": position[8:24],
        "sensors": np.hstack([push["force"], contact])[8:24],
        "control": np.hstack([position[7:23], position[8:24] - position[7:23], contact[8:24]]),
    }
    for name, steps in expected.items():
        np.testing.assert_allclose(build.steps_of(plan.task, "test/trajectory1/8", name), steps, atol=1e-6)
    first = build.steps_of(plan.task, "test/trajectory1/0", "control")[0]
    np.testing.assert_allclose(first[:6], [*position[0], 0, 0, 0], atol=1e-6)
    targets = (push["Cylinder0_pos"][8:24, :2] - [0.4970164, -0.00916641]) / [0.0572766, 0.06118315]
    np.testing.assert_allclose(build.label_of(plan.task, "test/trajectory1/8"), targets)


def test_push_standardises_all_but_the_image_and_scores_every_step(tmp_path, push):
    task = build.plan("mujoco-push", tmp_path).task
    trained = np.concatenate([build.steps_of(task, name, "sensors") for name in task.samples.ids[task.rows["train"]]])
    np.testing.assert_allclose([trained.mean(axis=0), trained.std(axis=0)], [[0] * 7, [1] * 7], atol=1e-5)
    assert build.steps_of(task, "test/trajectory1/0", "image").mean() == pytest.approx(0.5, abs=0.01)
    settings = {"task.epochs": 1, "method.layers": 1}
    constant, other = mmbench.evaluate(
        ["constant", "gramformer"], "mujoco-push", data=tmp_path, seeds=[0], settings=settings
    )
    train, test = (task.samples.labels[task.rows[split]] for split in ("train", "test"))
    assert constant["metrics"]["mse"]["mean"] == pytest.approx(np.square(test - train.mean(axis=(0, 1))).mean())
    assert other["robustness"]["relative"]["all"] < 0 < other["robustness"]["curves"]["all"][0]


def touch(folder, channels_first=False):
    rng, last = np.random.default_rng(0), None
    folder.mkdir()
    for run in range(4):
        for part in (0, 11):
            last = {
                "image": rng.integers(256, size=(4, 128, 128, 3), dtype=np.uint8),
                "depth_data": rng.random((4, 128, 128), np.float32),
                "proprio": rng.normal(size=(4, 14)),
                "ee_forces_continuous": rng.normal(size=(4, 50, 6)),
                "action": rng.normal(size=(4, 4)),
                "contact": np.array([0, 1, 0, 1])[:, None] * (np.arange(50) == 9),
            }
            with h5py.File(folder / f"2018_run_{run}_{part}_1000.h5", "w") as file:
                file.update(last | ({"image": last["image"].transpose(0, 3, 2, 1)} if channels_first else {}))
    return last


@pytest.mark.parametrize("channels_first", [False, True])
def test_vision_and_touch_pairs_each_step_with_the_next(tmp_path, channels_first):
    last, sample = touch(tmp_path / "data", channels_first), "2018_run_3_11_1000/1"
    plan = build.plan("vision-touch", tmp_path / "data")
    expected = {
        "image": last["image"][1].transpose(2, 0, 1)[None] / 255,
        "depth": last["depth_data"][1][None, None],
        "proprio": last["proprio"][[1], :8],
        "force": np.tanh(last["ee_forces_continuous"][1, 18:]),
        "action": last["action"][[2]],
    }
    for name, steps in expected.items():
        np.testing.assert_allclose(build.steps_of(plan.task, sample, name), steps, atol=1e-6)
    assert [build.label_of(plan.task, f"2018_run_3_11_1000/{step}") for step in range(3)] == [1, 0, 1]
    pose = build.plan("vision-touch", tmp_path / "data", target="pose")
    np.testing.assert_allclose(build.label_of(pose.task, sample), last["proprio"][2, :4])
    runs = {split: set(plan.task.samples.groups[rows]) for split, rows in plan.task.rows.items()}
    assert [len(runs[split]) for split in ("train", "val", "test")] == [2, 1, 1] and len(set.union(*runs.values())) == 4
    assert (plan.protocol.main_metric, pose.protocol.main_metric, plan.protocol.n) == ("accuracy", "mse", 6)
    assert "do not compare" in plan.protocol.deviations[-1] and pose.protocol.held_out == plan.protocol.held_out


def test_vision_and_touch_runs(tmp_path):
    touch(tmp_path / "data")
    rows = mmbench.evaluate(
        ["early-fusion", "gramformer"], "vision-touch", data=tmp_path / "data", seeds=[0], settings=QUICK
    )
    assert all(row["conditions"]["modalities"] == ["action", "depth", "force", "image", "proprio"] for row in rows)
    assert all(0 < row["runs"][0]["training"]["loss"][0] < 5 for row in rows)
