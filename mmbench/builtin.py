"""The core's own tasks, backbones and commands, offered through the same hooks as anyone's."""

from collections.abc import Iterable

from mmbench.backbones.catalogue import BACKBONES
from mmbench.hookspecs import hookimpl
from mmbench.specs import BackboneSpec, CommandSpec, TaskSpec
from mmbench.tasks.base_to_novel.catalogue import TASKS as BASE_TO_NOVEL_TASKS
from mmbench.tasks.fusion.catalogue import TASKS as FUSION_TASKS
from mmbench.tasks.grounding.catalogue import TASKS as GROUNDING_TASKS
from mmbench.tasks.retrieval.catalogue import TASKS as RETRIEVAL_TASKS

_COMMANDS = {
    "eval": "Train and score methods on a task.",
    "ablate": "Run a method beside all its controls.",
    "sweep": "Run the jobs of a suite file.",
    "draw-boxes": "Draw a grounding run's true and predicted boxes, worst first.",
    "export-encoder": "Write a trained picture encoder for use elsewhere.",
    "leaderboard": "Print the stored results.",
    "compare": "Say whether one stored result is better than another.",
    "site": "Write the leaderboard as a web page.",
    "export": "Write the stored results as JSON files.",
    "import": "Check result files and add them to the database.",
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
