"""The core's own tasks, backbones and commands, offered through the same hooks as anyone's."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmbench.backbones.catalogue import BACKBONES
from mmbench.errors import unknown
from mmbench.hookspecs import hookimpl
from mmbench.specs import BackboneSpec, CommandSpec, TaskSpec
from mmbench.tasks.base_to_novel.catalogue import TASKS as BASE_TO_NOVEL_TASKS
from mmbench.tasks.fusion.catalogue import TASKS as FUSION_TASKS
from mmbench.tasks.grounding.catalogue import TASKS as GROUNDING_TASKS
from mmbench.tasks.retrieval.catalogue import TASKS as RETRIEVAL_TASKS

_OWN_DATA = {"retrieval": "retrieval", "grounding": "grounding", "base-to-novel": "image-folder", "fusion": "fusion"}
_COMMANDS = {
    "eval": "Train and score methods on a task.",
    "ablate": "Run a method beside all its controls.",
    "sweep": "Run the jobs of a suite file, here or on Slurm.",
    "fetch": "Download a suite's data and models, for nodes without a network.",
    "score": "Score predictions that were made elsewhere.",
    "leaderboard": "Print the stored results.",
    "compare": "Say whether one stored result is better than another.",
    "runs": "List, inspect, tag and remove results.",
    "table": "Print a paper's table, as a TOML file lays it out.",
    "plot": "Draw stored results as PDF or PNG.",
    "site": "Write the leaderboard as a web page.",
    "export": "Write the stored results as JSON files.",
    "import": "Check result files and add them to the database.",
    "new-plugin": "Write a package with a working method and its test.",
    "check": "Test a method against the contract, on demo data.",
    "data": "Check a dataset, or write out its ids and splits.",
    "draw-boxes": "Draw a grounding run's true and predicted boxes, worst first.",
    "export-encoder": "Write a trained picture encoder for use elsewhere.",
    "list": "List methods, tasks and backbones, or one's options.",
    "cache": "Show or clear the cache.",
}


@hookimpl
def mmbench_tasks() -> Iterable[TaskSpec]:
    return *RETRIEVAL_TASKS, *GROUNDING_TASKS, *BASE_TO_NOVEL_TASKS, *FUSION_TASKS


@hookimpl
def mmbench_backbones() -> Iterable[BackboneSpec]:
    return BACKBONES


@hookimpl
def mmbench_commands() -> Iterable[CommandSpec]:
    for name, description in _COMMANDS.items():
        yield CommandSpec(
            name=name, target=f"mmbench.cli.{name.replace('-', '_')}_command:command", description=description
        )


def dataset_task(name: str, family: str, prepare: Callable[[Path | None], str | Path], **fields: Any) -> TaskSpec:
    """A task for a plugin's own dataset. `prepare` gets `--data`, and returns files in the family's own-data layout."""
    if family not in _OWN_DATA:
        raise unknown("family", family, _OWN_DATA)
    generic = next(spec for spec in mmbench_tasks() if spec.name == _OWN_DATA[family])
    return replace(generic, **{"name": name, "prepare": prepare, "description": "", **fields})
