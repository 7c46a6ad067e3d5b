"""A method of each family on its demo task, at a size that takes a second."""

from mmbench import registry

METHODS = {
    "demo-retrieval": "gram",
    "demo-captions": "holistic",
    "demo-grounding": "mach-jepa",
    "demo-base-to-novel": "gapl",
    "demo-fusion": "gramformer",
}
FAMILIES = [task for task in METHODS if task != "demo-captions"]


def settings(task, **changes):
    """Keywords such as `method_lr` become `method.lr`."""
    own = {"epochs": 2, "select": "last", **registry.installed().task(task).quick}
    return {f"task.{key}": value for key, value in own.items()} | {
        k.replace("_", ".", 1): v for k, v in changes.items()
    }


def words(task, **changes):
    return f"--task {task} " + " ".join(f"--set {key}={value}" for key, value in settings(task, **changes).items())


def values(row):
    return {name: metric["values"] for name, metric in row["metrics"].items()}
