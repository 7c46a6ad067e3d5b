import math

import numpy as np
import pytest
from scipy import stats

from mmbench.leaderboard.reducers import reduce_scores
from result_builders import sample


def summarise(reducer, scores, clusters, deterministic):
    return sample(reducer, scores, clusters, deterministic).summary()


def test_the_interval_follows_the_formula():
    scores = 100.0 * (np.random.default_rng(0).random((3, 50)) < [[0.4], [0.5], [0.6]])
    a, b = scores.mean(axis=1).var(ddof=1) / 3, scores.mean(axis=0).var(ddof=1) / 50
    half = (a * stats.t.ppf(0.975, 2) + b * stats.t.ppf(0.975, 49)) / (a + b) * math.sqrt(a + b)
    summary = summarise("rate", scores, range(50), deterministic=False)
    assert summary["ci"] == pytest.approx([scores.mean() - half, scores.mean() + half])
    assert summary["std"] == pytest.approx(math.sqrt(3 * a)) and summary["values"] == scores.mean(axis=1).tolist()


@pytest.mark.parametrize("reducer", ["mean", "median"])
def test_repeating_examples_within_clusters_adds_no_certainty(reducer):
    scores = np.random.default_rng(1).integers(1, 30, (2, 40)).astype(float)
    once, five_times = (summarise(reducer, scores.repeat(k, axis=1), np.arange(40).repeat(k), False) for k in (1, 5))
    assert five_times["ci"] == pytest.approx(once["ci"])


@pytest.mark.parametrize("hits", [0, 20])
def test_rates_of_0_and_100_get_wilson_intervals(hits):
    expected = stats.binomtest(hits, 20).proportion_ci(method="wilson")
    found = summarise("rate", np.full((3, 100), 5.0 * hits), np.arange(20).repeat(5), deterministic=False)
    assert found["ci"] == pytest.approx([100 * expected.low, 100 * expected.high])


def test_the_medians_interval_agrees_with_scipys_bootstrap():
    values = np.random.default_rng(2).exponential(50, 400)
    error = stats.bootstrap([values], np.median, n_resamples=2000, rng=np.random.default_rng(3)).standard_error
    low, high = summarise("median", values[None], range(400), deterministic=True)["ci"]
    assert (low + high) / 2 == pytest.approx(np.median(values)) and high - low == pytest.approx(3.93 * error, rel=0.15)


def test_what_cannot_be_known_is_null_and_never_nan():
    assert summarise("mean", np.array([[4.0]]), [0], deterministic=False) == {
        "mean": 4,
        "std": None,
        "ci": [None, None],
        "values": [4],
    }
    assert summarise("mean", np.array([[4.0, 4]]), [0, 1], deterministic=True) == {
        "mean": 4,
        "std": 0,
        "ci": [4, 4],
        "values": [4],
    }


def pairs_of(rng, count, reducer):
    labels = rng.normal(size=count)
    pairs = np.column_stack([labels + rng.normal(size=count), labels])
    return pairs if reducer == "pearson" else (pairs > 0.5).astype(float)


@pytest.mark.parametrize("reducer", ["f1", "pearson"])
def test_f1_and_correlation_intervals_agree_with_scipys_bootstrap(reducer):
    pairs = pairs_of(np.random.default_rng(5), 300, reducer)

    def score(predicted, true):
        return reduce_scores(reducer, np.column_stack([predicted, true]))

    rng = np.random.default_rng(6)
    error = stats.bootstrap(pairs.T, score, paired=True, n_resamples=1000, method="basic", rng=rng).standard_error
    low, high = summarise(reducer, pairs[None], range(300), deterministic=True)["ci"]
    assert (low + high) / 2 == pytest.approx(score(*pairs.T)) and high - low == pytest.approx(3.94 * error, rel=0.15)
    repeated = summarise(reducer, pairs.repeat(4, axis=0)[None], np.arange(300).repeat(4), deterministic=True)
    assert repeated["ci"] == pytest.approx([low, high])


def test_one_undefined_seed_leaves_the_mean_undefined():
    varied = pairs_of(np.random.default_rng(7), 20, "pearson")
    constant = np.column_stack([np.full(20, 0.1), varied[:, 1]])
    summary = summarise("pearson", np.stack([varied, constant]), range(20), deterministic=False)
    assert summary == {"mean": None, "std": None, "ci": [None, None], "values": [pytest.approx(0.7, abs=0.2), None]}


def test_a_few_clusters_that_happen_to_agree_give_no_narrow_interval():
    scores = np.tile([1.0, 3.0], (1, 30))
    alike, independent = (summarise("mean", scores, each, True)["ci"] for each in (np.arange(60) // 20, range(60)))
    assert np.ptp(alike) == pytest.approx(np.ptp(independent) * stats.t.ppf(0.975, 2) / stats.t.ppf(0.975, 59))
