import subprocess
import sys
from pathlib import Path

import pytest

import fusion_builders as build
import mmbench

pytestmark = pytest.mark.realdata


@pytest.mark.slow
def test_gramformer_learns_mosi(shared):
    (row,) = mmbench.evaluate("gramformer", "mosi", data=shared / "data/cmu_mosi", seeds=range(5))
    assert (row["n"], row["clusters"], row["standard"]) == (752, 31, False)
    assert row["metrics"]["acc2_has0"]["mean"] >= 73 and "nothing to choose" in row["deviations"][-1]


@pytest.mark.slow
def test_word_aligned_mosi_is_divided_by_video_and_read_by_bert(shared):
    settings = {"task.epochs": 2, "task.noise": "off"}
    (row,) = mmbench.evaluate(
        "gramformer", "mosi", data=shared / "data/cmu_mosi/word_aligned", seeds=[0], settings=settings
    )
    assert sum(count for name, count in row["counts"].items() if "samples" in name) == 229 and row["clusters"] == 2
    first, second = row["runs"][0]["training"]["loss"]
    assert row["conditions"]["backbone"] == "google-bert/bert-base-uncased" and second < first


def test_ict_mmmo_is_read_as_it_is(shared):
    plan = build.plan("fusion", shared / "data/ict_mmmo")
    assert plan.task.samples.shapes == {"audio": (74,), "text_emb": (300,), "video": (36,)} and plan.task.about.aligned
    assert plan.protocol.counts == {"test samples": 80, "training samples": 34, "validation samples": 6}


@pytest.mark.slow
def test_on_noisy_digits_fusion_beats_the_best_single_modality(shared, tmp_path):
    script, data = Path(__file__).parents[2] / "ci/pair_digits.py", tmp_path / "digits.npz"
    subprocess.run([sys.executable, script, shared / "data/avmnist_sources", data, "--noisy"], check=True)
    settings = {"task.epochs": 6, "task.standardise": True, "task.noise": "off"}
    found = mmbench.evaluate(["late-fusion", "unimodal"], "fusion", data=data, seeds=[0], settings=settings)
    fused, *alone = (row["metrics"]["accuracy"]["mean"] for row in found)
    assert found[0]["n"] == 300 and fused > max(alone) > 50
