"""How often verdicts and intervals are wrong, where the truth is known."""

import numpy as np
import pytest
from scipy import stats

from mmbench.leaderboard.differences import Difference, holm, shared_ranks
from mmbench.leaderboard.reducers import stratified
from mmbench.leaderboard.verdicts import verdicts
from result_builders import sample

EXAMPLES, TRIALS = 400, 1000
# The deviations that a method's own luck has: with a seed, with a cluster of examples, and with an example.
NOISES = {
    "examples": (0, 0, 0.5),
    "seeds": (0.3, 0, 0),
    "both alike": (0.04, 0, 0.5),
    "clusters": (0, 0.7, 0.2),
    "all": (0.15, 0.7, 0.5),
}


def methods(rng, seeds, noise, shifts):
    """Hits on shared examples. A method with the shift 0 scores 50 on average."""
    by_seed, by_cluster, by_example = NOISES[noise]
    clusters = np.arange(EXAMPLES) // (8 if by_cluster else 1)
    shared = rng.normal(0, 0.7, EXAMPLES)[clusters] + rng.normal(0, 0.7, EXAMPLES)
    for shift in shifts:
        own = rng.normal(0, by_cluster, EXAMPLES)[clusters] + rng.normal(0, by_example, EXAMPLES)
        latent = shift + shared + own + rng.normal(0, by_seed, (seeds, 1)) + rng.normal(0, 0.3, (seeds, EXAMPLES))
        yield sample("rate", 100.0 * (latent > 0), clusters)


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("noise", NOISES)
def test_equal_methods_seldom_win_and_intervals_cover(seeds, noise):
    rng, wins, covered = np.random.default_rng(0), 0, 0
    for _ in range(TRIALS):
        first, second = methods(rng, seeds, noise, (0, 0))
        low, high = (difference := Difference(first, second)).summary()["ci"]
        assert difference.beyond(0.05) == (not low <= 0 <= high)
        wins += difference.beyond(0.05)
        low, high = first.summary()["ci"]
        covered += low <= 50 <= high
    assert wins <= stats.binom.ppf(0.95, TRIALS, 0.06) and wins / TRIALS < 0.07  # so the difference's interval covers
    assert covered / TRIALS >= 0.93


@pytest.mark.parametrize("noise", NOISES)
def test_five_standard_errors_are_found_with_five_seeds(noise):
    rng = np.random.default_rng(1)
    error = np.std([Difference(*methods(rng, 5, noise, (0, 0))).mean for _ in range(400)])
    spread = np.sqrt(2 * 0.7**2 + 0.3**2 + np.square(NOISES[noise]).sum())
    shift = spread * stats.norm.ppf(0.5 + 2.5 * error / 100)
    found = [Difference(*methods(rng, 5, noise, (shift, -shift))) for _ in range(300)]
    assert np.mean([each.mean for each in found]) == pytest.approx(5 * error, rel=0.05)
    assert np.mean([each.mean > 0 and each.beyond(0.05) for each in found]) >= 0.8


def test_unpaired_seeds_and_bootstrapped_scores_seldom_win():
    rng, unpaired, harmonic = np.random.default_rng(2), 0, 0
    for _ in range(200):
        first, second = methods(rng, 3, "both alike", (0, 0))
        apart = Difference(first, sample("rate", second.scores, seeds=[7, 8, 9]))
        unpaired += apart.beyond(0.05)
        halves = (np.stack([stratified(np.split(row, 2)) for row in each.scores]) for each in (first, second))
        harmonic += Difference(*(sample("harmonic", each) for each in halves)).beyond(0.05)
    assert not apart.paired and max(unpaired, harmonic) <= stats.binom.ppf(0.95, 200, 0.06)


def test_a_table_of_equal_methods_seldom_splits_and_a_better_one_stands_alone():
    rng = np.random.default_rng(3)
    split = [max(shared_ranks(list(methods(rng, 3, "both alike", [0] * 6)), True)) > 1 for _ in range(300)]
    assert np.mean(split) <= 0.06
    three = list(methods(rng, 5, "examples", (0, 1.5, 0)))
    assert shared_ranks(three, True) == [2, 1, 2] and shared_ranks(three, False) == [1, 3, 1]


def test_with_deterministic_methods_p_is_the_paired_t_tests():
    first, second = np.random.default_rng(4).normal([[0.3], [0]], 1, (2, 60))
    difference = Difference(*(sample("mean", each[None], deterministic=True) for each in (first, second)))
    expected = stats.ttest_rel(first, second)
    assert difference.p == pytest.approx(expected.pvalue, rel=1e-6)
    assert difference.summary()["ci"] == pytest.approx(list(expected.confidence_interval()))


def test_holms_correction():
    assert holm([0.04, None, 0.01, 0.03]) == [pytest.approx(0.06), None, pytest.approx(0.03), pytest.approx(0.06)]


def verdict(first, second, reducer="rate", **how):
    samples = (sample(reducer, np.array(each, float), **how) for each in (first, second))
    return verdicts("a", "m", {"b": Difference(*samples)})[0]


@pytest.mark.parametrize(
    ("first", "second", "expected", "words"),
    [
        ([[100] * 50], [[0] * 49 + [100]], "undecided", "One seed"),
        ([[100]] * 3, [[0]] * 3, "undecided", "there is 1; more seeds cannot help"),
        ([[100] * 9] * 3, [[0] * 9] * 3, "undecided", "there are 9"),
        ([[100] * 50] * 3, [[100] * 50] * 3, "undecided", "no difference"),
        ([[100] * 50] * 3, [[0] * 50] * 3, "better", "p < 0.001"),
    ],
)
def test_one_seed_one_example_and_no_variance_are_said_plainly(first, second, expected, words):
    found = verdict(first, second)
    assert found["verdict"] == expected and words in found["sentence"] and "nan" not in str(found).lower()
    assert found["ci"][0] is None or found["ci"][0] < found["ci"][1]


def test_a_lower_error_is_better():
    errors = np.random.default_rng(5).exponential(1, (3, 100))
    assert verdict(errors, 2 * errors, "error")["verdict"] == "better"


def test_more_seeds_are_advised_only_where_seeds_are_the_noise():
    rng = np.random.default_rng(6)
    base = rng.normal(size=(1, 300)).repeat(3, axis=0)
    by_seed = verdict(base + np.array([[0.0], [1], [2]]), base, "mean")
    needed = next(n for n in range(4, 99) if stats.t.ppf(0.975, n - 1) / np.sqrt(n) <= 1)
    assert (by_seed["verdict"], by_seed["seeds_needed"]) == ("undecided", needed)
    luck = rng.normal(size=300)
    by_example = verdict(base + luck - luck.mean() + 0.05, base, "mean")
    assert by_example["seeds_needed"] is None and "unlikely to settle" in by_example["sentence"]
