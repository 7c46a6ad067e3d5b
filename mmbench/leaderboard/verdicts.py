"""From differences to verdicts, each with a sentence."""

from collections.abc import Mapping
from typing import Any

from mmbench.leaderboard.cells import format_difference, format_p
from mmbench.leaderboard.differences import MOST_SEEDS, Difference, holm
from mmbench.leaderboard.reducers import higher_is_better
from mmbench.leaderboard.statistics import FEW_CLUSTERS, LEVEL


def verdicts(name: str, metric: str, against: Mapping[str, Difference]) -> list[dict[str, Any]]:
    """One for each method that `name` is held against, with Holm's correction over them all."""
    found = []
    raw = [difference.p for difference in against.values()]
    for (other, difference), p, adjusted in zip(against.items(), raw, holm(raw), strict=True):
        decided = adjusted is not None and adjusted <= LEVEL
        higher = (difference.mean or 0) > 0
        better = higher == higher_is_better(metric, difference.first.reducer)
        # What it would have to reach if the other comparisons stayed as they are.
        level = LEVEL / max(1, sum(each is not None and each >= (p or 0) for each in raw))
        verdict = {
            "metric": metric,
            "difference": difference.mean,
            "ci": difference.summary()["ci"],
            "p": p,
            "p_holm": adjusted,
            "verdict": "undecided" if not decided else "better" if better else "worse",
            "seeds": difference.seeds,
            "seeds_needed": None if decided else difference.seeds_needed(level),
        }
        found.append(verdict | {"sentence": _sentence(name, other, verdict, difference)})
    return found


def _sentence(name: str, other: str, verdict: Mapping[str, Any], difference: Difference) -> str:
    metric, mean, p, adjusted = verdict["metric"], verdict["difference"], verdict["p"], verdict["p_holm"]
    if mean is None:
        return f"{name} and {other} cannot be compared: one of them has no {metric}."
    size = format_difference(metric, mean, mean)
    facts = []
    if None not in verdict["ci"]:
        low, high = (format_difference(metric, bound, mean) for bound in verdict["ci"])
        facts.append(f"95% interval {low} to {high}" + ", over examples only" * (difference.obstacle == "one seed"))
    if p is not None:
        corrected = f", {format_p(adjusted)} after Holm's correction" * (format_p(adjusted) != format_p(p))
        facts.append(f"p {'= ' * (p >= 0.001)}{format_p(p)}{corrected}")
    evidence = f"{metric} differs by {size}" + (f" ({'; '.join(facts)})" if facts else "")
    if verdict["verdict"] != "undecided":
        return f"{name} is {verdict['verdict']} than {other}: {evidence}."
    return f"{name} cannot be told from {other}: {evidence}. {_outlook(verdict, difference)}"


def _outlook(verdict: Mapping[str, Any], difference: Difference) -> str:
    if difference.obstacle == "few examples":
        return (
            f"A verdict takes {FEW_CLUSTERS} independent test examples, and there "
            f"{'is' if difference.count == 1 else 'are'} {difference.count}; more seeds cannot help."
        )
    if difference.obstacle == "one seed":
        return "One seed cannot show how much runs vary; run three or more of each."
    if difference.first.deterministic and difference.second.deterministic:
        return "Neither depends on a seed, so only more test examples could settle it."
    if difference.is_nil:
        return "There is no difference for more seeds to confirm."
    if needed := verdict["seeds_needed"]:
        return f"More seeds could settle it: about {needed}, if the difference holds."
    return f"More seeds are unlikely to settle it: at this difference, {MOST_SEEDS} would not do."
