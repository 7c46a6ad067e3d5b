import subprocess
import sys
from pathlib import Path

import pytest

import fusion_builders as build
import mmbench

pytestmark = pytest.mark.realdata


def test_gramformer_learns_mosi(shared):
    (row,) = mmbench.evaluate("gramformer", "mosi", data=shared / "data/cmu_mosi", seeds=range(5))
    assert (row["n"], row["clusters"], row["standard"]) == (752, 31, False)
    assert row["metrics"]["acc2_has0"]["mean"] >= 73 and "nothing to choose" in row["deviations"][-1]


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


def test_paired_digits_are_learned_from_both_modalities(shared, tmp_path):
    script = Path(__file__).parents[2] / "ci/pair_digits.py"
    subprocess.run([sys.executable, script, shared / "data/avmnist_sources", tmp_path / "digits.npz"], check=True)
    settings = {"task.epochs": 3, "task.standardise": True}
    (row,) = mmbench.evaluate("late-fusion", "fusion", data=tmp_path / "digits.npz", seeds=[0], settings=settings)
    score = row["metrics"]["accuracy"]["mean"]
    assert row["n"] == 300 and score > 93 and all(30 < each < score for each in row["robustness"]["without"].values())
