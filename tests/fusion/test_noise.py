import numpy as np
import pytest
import torch

import fusion_builders as build
import mmbench
from mmbench import Stream
from mmbench.leaderboard.robustness import LEVELS
from mmbench.tasks.fusion.noise import FeatureNoise, misspell, picture_noise


def stream_of(shape, lengths):
    return build.inputs(build.context({"a": shape}), [lengths]).streams["a"]


@pytest.mark.parametrize("level", [0.2, 0.7])
def test_feature_noise_has_its_deviation_and_zeroes_steps_at_its_rate(level):
    clean = stream_of((8,), [10, 6] * 200)
    noisy = FeatureNoise(clean, range(400), whole_samples=False)(level)
    kept = noisy.values.any(dim=2)
    assert torch.equal(noisy.mask, clean.mask) and not kept[~clean.mask].any()
    assert 1 - kept[clean.mask].float().mean() == pytest.approx(level, abs=0.03)
    assert (noisy.values - clean.values)[kept].std(dim=1).square().mean().sqrt() == pytest.approx(level, rel=0.05)


def test_multibenchs_noise_shifts_and_zeroes_whole_samples():
    clean = stream_of((8,), [4] * 1000)
    noise = FeatureNoise(clean, range(1000), whole_samples=True)
    noisy, spared = noise(0.4).values, noise.spared(0.4)
    shifts = (noisy - clean.values)[spared].flatten(1)
    assert not noisy[~spared].any() and spared.float().mean() == pytest.approx(0.6, abs=0.05)
    assert shifts.std(dim=1).max() < 1e-6 and shifts[:, 0].std() == pytest.approx(0.4, rel=0.1)


@pytest.mark.parametrize("shape", [(4,), (1, 8, 6), (3, 8, 6)])
def test_a_samples_noise_owes_nothing_to_its_batch(shape):
    def noise(stream, seeds):
        return picture_noise(stream, seeds) if len(shape) == 3 else FeatureNoise(stream, seeds, whole_samples=False)

    clean = stream_of(shape, [2, 5, 0, 3])
    alone = Stream(clean.values[3:, :3], clean.mask[3:, :3], clean.keys[3:])
    together = noise(clean, [10, 11, 12, 13])
    torch.testing.assert_close(together(0.6).values[3:, :3], noise(alone, [13])(0.6).values)
    assert torch.equal(together(0).values, clean.values) and not together(0.9).values[~clean.mask].any()
    assert not torch.allclose(together(0.6).values[3], clean.values[3])


def test_pictures_get_nine_corruptions_each_at_the_level_and_keep_their_range():
    clean = stream_of((3, 8, 8), [1] * 2000)
    clean = clean.with_values(clean.values.sigmoid() * 50 + 100)
    noisy = picture_noise(clean, range(2000))(0.1).values
    untouched = (noisy == clean.values).flatten(1).all(dim=1).float().mean()
    assert untouched == pytest.approx(0.9**9, abs=0.03) and noisy.min() >= 100 and noisy.max() <= 150


def test_typos_hit_long_words_at_the_level_and_spare_their_ends():
    words = ["tiny", "Wonderful"] * 1000
    typed = misspell(words, 0, 0.4)
    wrong = [word for word in typed[1::2] if word != "Wonderful"]
    assert set(typed[::2]) == {"tiny"} and len(wrong) == pytest.approx(400, abs=45)
    assert {word[0] + word[-1] for word in wrong} == {"Wl"} and {len(word) for word in wrong} == {8, 9, 10}
    assert {"Wnoderful", "Wpnderful", "Woonderful", "Wnderful"} <= set(wrong)
    assert all(mild in (word, strong) for word, mild, strong in zip(words, misspell(words, 0, 0.2), typed, strict=True))


class FirstText(mmbench.FusionMethod):
    """Predicts the first text value, which the data below makes the label."""

    def fit(self, train, validation):
        pass

    def fuse(self, streams):
        return streams["text"].values[:, 0, :1]


@pytest.mark.parametrize("noise", ["per-step", "multibench"])
def test_curves_follow_the_noise_that_each_modality_gets(tmp_path, noise):
    content, size = {}, 3000
    for split, count in (("train", 4), ("valid", 4), ("test", size)):
        labels = np.full((count, 1, 1), 3.0)
        content[split] = dict.fromkeys(["text", "audio", "vision", "labels"], labels) | {
            "id": [f"{split}{n}" for n in range(count)]
        }
    data = build.save_pickle(tmp_path / "file.pkl", content)
    (row,) = mmbench.evaluate(FirstText, "mosi", data=data, seeds=[0, 1], settings={"task.noise": noise})
    found, levels = row["robustness"], np.array(LEVELS)
    # A zeroed text is a wrong answer, unless MultiBench's mode leaves that sample out.
    share = 100 if noise == "per-step" else 0
    assert found["curves"]["text"] == pytest.approx(100 - share * levels, abs=3)
    assert found["curves"]["all"] == pytest.approx(100 - share * levels / 3, abs=3)
    assert found["curves"]["audio"] == [100] * 10 and found["without"] == {"audio": 100, "text": 0, "vision": 100}
    assert found["relative"]["text"] == pytest.approx(np.trapezoid(found["curves"]["text"], levels))
    assert row["runs"][0]["robustness"] == row["runs"][1]["robustness"] and found["effective"]["all"] is None


def test_effective_robustness_uses_the_stored_late_fusion_and_negates_errors(tmp_path, cli):
    arrays = build.own_arrays()
    arrays |= {f"{split}/labels": arrays[f"{split}/audio"][:, 0, 0] for split in build.SIZES}
    arguments = {"data": build.save_npz(tmp_path / "own.npz", arrays), "seeds": [0], "settings": {"task.epochs": 3}}
    mmbench.evaluate("constant", "fusion", **arguments)
    assert "Run late-fusion with the same settings" in cli("leaderboard").stdout
    (late,), (constant,) = (mmbench.evaluate(name, "fusion", **arguments) for name in ("late-fusion", "constant"))
    errors = np.array(late["robustness"]["curves"]["all"])
    assert late["robustness"]["effective"] == {"audio": 0, "motion": 0, "all": 0} and np.ptp(errors) > 0
    assert constant["robustness"]["effective"]["all"] == pytest.approx((errors - errors[0]).sum())
    assert constant["robustness"]["relative"]["all"] == pytest.approx(-0.9 * constant["metrics"]["mse"]["mean"])
