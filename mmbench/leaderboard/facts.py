"""A row's options and provenance, as the web page and `runs show` list them."""

from statistics import fmean
from typing import Any

from mmbench.leaderboard.records import Row


def facts_of(row: Row) -> dict[str, dict[str, Any]]:
    runs, conditions = row["runs"], row["conditions"]
    request, seconds = runs[0].get("request", {}), [(run.get("training") or {}).get("seconds", 0) for run in runs]
    provenance = {
        "entry": row["entry"],
        "tags": row["tags"],
        "backbone": conditions["backbone"],
        "revision": conditions["revision"],
        "code": row["source_hash"],
        "commit": sorted(
            {each["commit"] + " with changes" * each["dirty"] for run in runs if (each := run.get("git"))}
        ),
        "seeds": [] if row["deterministic"] else row["seeds"],
        "finished": max(run.get("finished", "") for run in runs),
        "hardware": "; ".join(row["machines"]),
        "precision": row["precisions"],
        "trained parameters": f"{runs[0]['parameters']:,}" if runs[0].get("parameters") else "",
        "training": f"{fmean(seconds):,.1f} s a seed" if all(seconds) else "",
        **runs[0].get("packages", {}),
    }
    facts = {
        "Method options": row["options"],
        "Task options": request.get("task_options") or conditions["preprocessing"] | (row["budget"] or {}),
        "Provenance": {name: value for name, value in provenance.items() if value},
        "Diagnostics": {name: f"{value:.4g}" for name, value in row["diagnostics"].items()},
    }
    return {title: own for title, own in facts.items() if own}
