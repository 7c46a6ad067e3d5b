"""The command that makes a row again."""

import shlex
from typing import Any

from mmbench.leaderboard.cells import as_text
from mmbench.leaderboard.records import Row

_PLAIN_SETTINGS = ("epochs", "batch_size", "select", "shots", "views", "frames", "standardise", "noise")


def command_of(row: Row) -> str:
    """Empty for a row that no one command made, such as an average."""
    if not (runs := row.get("runs")) or "finished" not in runs[0]:
        return ""
    request = runs[0].get("request") or _guessed(row)
    external = "files" in request
    words = ["mmbench", "score", "--name"] if external else ["mmbench", "eval", "--method"]
    words += [row["method"], "--task", row["task"]]
    for name in ("data", "backbone", "recipe", "limit", "split", "max_steps", "accumulate"):
        words += [f"--{name.replace('_', '-')}", str(request[name])] if request.get(name) is not None else []
    for flag, name in (("--checkpoint", "checkpoints"), ("--init-from", "init_from")):
        words += [word for reference in request.get(name, ()) for word in (flag, reference)]
    words += [word for key, value in request["settings"].items() for word in ("--set", f"{key}={as_text(value)}")]
    words += ["--deterministic"] * external if row["deterministic"] else ["--seeds", as_text(row["seeds"])]
    return shlex.join(words + [name for run in runs for name in run.get("request", {}).get("files", ())])


def _guessed(row: Row) -> dict[str, Any]:
    """For a run from before requests were kept: what its conditions show. Its data is not among them."""
    conditions = row["conditions"]
    known = conditions["preprocessing"] | (row["budget"] or {})
    settings = {f"task.{name}": known[name] for name in _PLAIN_SETTINGS if name in known}
    if row["family"] == "retrieval":
        settings = {key: value for key, value in settings.items() if key != "task.views"}
        settings["task.modalities"] = conditions["modalities"]
    settings |= {f"method.{name}": value for name, value in row["changed"].items()}
    checkpoints = [conditions["checkpoint"]["protocol"]] if "checkpoint" in conditions else []
    return {"backbone": conditions["backbone"] or None, "checkpoints": checkpoints, "settings": settings}
