import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics.functional import pearson_corrcoef
from torchmetrics.functional.classification import multiclass_f1_score

from mmbench.leaderboard.reducers import reduce_scores
from mmbench.leaderboard.robustness import effective_robustness, relative_robustness
from mmbench.tasks.fusion.metrics import metrics


def scored(target, predictions, labels):
    found = metrics(target, np.array(predictions), np.array(labels))
    return {name: reduce_scores(scores.reducer, scores.values) for name, scores in found.items()}


@pytest.fixture
def golden(shared):
    return json.loads((shared / "reference/fusion_metrics.json").read_text())


@pytest.mark.reference
def test_sentiment_metrics_match_mmsa_and_multibench(golden):
    assert golden["cases"]
    for case in golden["cases"]:
        mmsa, multibench = case["mmsa"], case["multibench"]
        rates = {
            "acc2_non0": mmsa["Non0_acc_2"],
            "acc2_has0": mmsa["Has0_acc_2"],
            "acc2_neg0": multibench["acc2_including_zero"],
            "f1_non0": mmsa["Non0_F1_score"],
            "f1_has0": mmsa["Has0_F1_score"],
            "acc5": mmsa["Mult_acc_5"],
            "acc7": mmsa["Mult_acc_7"],
        }
        expected = {name: 100 * rate for name, rate in rates.items()} | {"mae": mmsa["MAE"], "corr": mmsa["Corr"]}
        found = scored("sentiment", case["predictions"], case["labels"])
        assert found == pytest.approx(expected, abs=1e-9)
        assert found["acc2_non0"] == pytest.approx(100 * multibench["acc2_excluding_zero"], abs=1e-9)
        assert abs(found["f1_non0"] - 100 * case["mult_swapped_f1_non0"]) > 1e-3


@pytest.mark.reference
def test_robustness_matches_multibench(golden):
    expected = golden["robustness"]
    curves = {name: np.array(curve) for name, curve in expected["curves"].items()}
    assert {name: relative_robustness(c) for name, c in curves.items()} == pytest.approx(expected["relative_raw"])
    effective = {name: effective_robustness(curve, curves["late_fusion"]) for name, curve in curves.items()}
    assert effective == pytest.approx(expected["effective_raw"], abs=1e-9)


def test_the_three_binary_accuracies_treat_zero_differently():
    found = scored("sentiment", [0.5, 0.2, 0.0, -1.0, 2.5], [0.0, 0.0, 1.0, -2.0, 2.0])
    assert [found[name] for name in ("acc2_non0", "acc2_has0", "acc2_neg0")] == pytest.approx([200 / 3, 100, 40])
    assert (found["acc7"], found["mae"]) == pytest.approx((60, 0.64))  # 0.5 rounds to 0, and 2.5 to 2


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=30))
def test_weighted_f1_is_torchmetrics(pairs):
    predicted, true = torch.tensor(pairs).T
    expected = 100 * multiclass_f1_score(predicted, true, 5, average="weighted").item()
    assert scored("classification", predicted.numpy(), true.numpy())["f1_weighted"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1, 1e4)])
def test_regression_metrics_in_any_unit(scale, offset):
    labels, errors = scale * np.random.default_rng(0).normal(size=(2, 50, 1))
    expected = pearson_corrcoef(*(torch.tensor(each[:, 0] / scale) for each in (labels + errors, labels))).item()
    found = scored("regression", offset + labels + errors, offset + labels)
    assert found == pytest.approx({"mse": (errors**2).mean(), "mae": abs(errors).mean(), "corr": expected})


@pytest.mark.parametrize("constant", [0, 0.1, -1e6])
def test_a_constant_has_no_correlation(constant):
    assert scored("sentiment", [constant] * 7, np.linspace(-3, 3, 7))["corr"] is None
