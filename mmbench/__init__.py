"""The public API. Names load on first use, so importing mmbench imports no torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmbench import ops as ops
    from mmbench.backbones.features import Features as Features
    from mmbench.backbones.prompting import FrozenTowers as FrozenTowers
    from mmbench.backbones.prompting import TextPrompt as TextPrompt
    from mmbench.backbones.texts import encode_texts as encode_texts
    from mmbench.backbones.tops import AttentionTop as AttentionTop
    from mmbench.backbones.tops import ClassTokenTop as ClassTokenTop
    from mmbench.backbones.towers import AudioTower as AudioTower
    from mmbench.backbones.towers import ImageTower as ImageTower
    from mmbench.backbones.towers import Part as Part
    from mmbench.backbones.towers import TextTower as TextTower
    from mmbench.builtin import dataset_task as dataset_task
    from mmbench.engine.api import ablate as ablate
    from mmbench.engine.api import evaluate as evaluate
    from mmbench.engine.contract import check as check
    from mmbench.engine.data_check import check_data as check_data
    from mmbench.engine.external import export_data as export_data
    from mmbench.engine.external import score as score
    from mmbench.engine.interfaces import Answers as Answers
    from mmbench.engine.interfaces import Batch as Batch
    from mmbench.engine.interfaces import Budget as Budget
    from mmbench.engine.interfaces import Conditions as Conditions
    from mmbench.engine.interfaces import Outcome as Outcome
    from mmbench.engine.interfaces import Session as Session
    from mmbench.engine.interfaces import Task as Task
    from mmbench.engine.interfaces import Trial as Trial
    from mmbench.engine.method import Method as Method
    from mmbench.engine.method import Objective as Objective
    from mmbench.errors import MMBenchError as MMBenchError
    from mmbench.errors import UsageError as UsageError
    from mmbench.hookspecs import hookimpl as hookimpl
    from mmbench.leaderboard.api import compare as compare
    from mmbench.leaderboard.api import results as results
    from mmbench.leaderboard.records import Examples as Examples
    from mmbench.leaderboard.records import Protocol as Protocol
    from mmbench.leaderboard.records import Scores as Scores
    from mmbench.options import FitOptions as FitOptions
    from mmbench.options import MethodOptions as MethodOptions
    from mmbench.options import Needs as Needs
    from mmbench.options import Options as Options
    from mmbench.options import Template as Template
    from mmbench.options import TrainingOptions as TrainingOptions
    from mmbench.specs import Arm as Arm
    from mmbench.specs import BackboneSpec as BackboneSpec
    from mmbench.specs import CommandSpec as CommandSpec
    from mmbench.specs import MethodSpec as MethodSpec
    from mmbench.specs import TaskSpec as TaskSpec
    from mmbench.tasks.base_to_novel.images import Images as Images
    from mmbench.tasks.base_to_novel.method import Classes as Classes
    from mmbench.tasks.base_to_novel.method import ClassificationBatch as ClassificationBatch
    from mmbench.tasks.base_to_novel.method import ClassificationContext as ClassificationContext
    from mmbench.tasks.base_to_novel.method import ClassificationMethod as ClassificationMethod
    from mmbench.tasks.base_to_novel.options import PromptOptions as PromptOptions
    from mmbench.tasks.fusion.method import FusionBatch as FusionBatch
    from mmbench.tasks.fusion.method import FusionContext as FusionContext
    from mmbench.tasks.fusion.method import FusionData as FusionData
    from mmbench.tasks.fusion.method import FusionInputs as FusionInputs
    from mmbench.tasks.fusion.method import FusionMethod as FusionMethod
    from mmbench.tasks.fusion.method_options import CrossmodalOptions as CrossmodalOptions
    from mmbench.tasks.fusion.method_options import FusionOptions as FusionOptions
    from mmbench.tasks.fusion.stream import Stream as Stream
    from mmbench.tasks.fusion.stream import Streams as Streams
    from mmbench.tasks.grounding.inputs import Expressions as Expressions
    from mmbench.tasks.grounding.inputs import Pictures as Pictures
    from mmbench.tasks.grounding.method import GroundingBatch as GroundingBatch
    from mmbench.tasks.grounding.method import GroundingContext as GroundingContext
    from mmbench.tasks.grounding.method import GroundingMethod as GroundingMethod
    from mmbench.tasks.retrieval.method import Items as Items
    from mmbench.tasks.retrieval.method import RetrievalBatch as RetrievalBatch
    from mmbench.tasks.retrieval.method import RetrievalContext as RetrievalContext
    from mmbench.tasks.retrieval.method import RetrievalData as RetrievalData
    from mmbench.tasks.retrieval.method import RetrievalMethod as RetrievalMethod

_EXPORTS = {
    "backbones.features": ["Features"],
    "backbones.texts": ["encode_texts"],
    "backbones.tops": ["AttentionTop", "ClassTokenTop"],
    "backbones.towers": ["AudioTower", "ImageTower", "Part", "TextTower"],
    "engine.api": ["ablate", "evaluate"],
    "leaderboard.api": ["compare", "results"],
    "builtin": ["dataset_task"],
    "engine.contract": ["check"],
    "engine.data_check": ["check_data"],
    "engine.external": ["export_data", "score"],
    "engine.interfaces": ["Answers", "Batch", "Budget", "Conditions", "Outcome", "Session", "Task", "Trial"],
    "engine.method": ["Method", "Objective"],
    "leaderboard.records": ["Examples", "Protocol", "Scores"],
    "errors": ["MMBenchError", "UsageError"],
    "hookspecs": ["hookimpl"],
    "options": ["FitOptions", "MethodOptions", "Needs", "Options", "Template", "TrainingOptions"],
    "specs": ["Arm", "BackboneSpec", "CommandSpec", "MethodSpec", "TaskSpec"],
    "backbones.prompting": ["FrozenTowers", "TextPrompt"],
    "tasks.base_to_novel.images": ["Images"],
    "tasks.base_to_novel.method": ["Classes", "ClassificationBatch", "ClassificationContext", "ClassificationMethod"],
    "tasks.base_to_novel.options": ["PromptOptions"],
    "tasks.fusion.method": ["FusionBatch", "FusionContext", "FusionData", "FusionInputs", "FusionMethod"],
    "tasks.fusion.method_options": ["CrossmodalOptions", "FusionOptions"],
    "tasks.fusion.stream": ["Stream", "Streams"],
    "tasks.grounding.inputs": ["Expressions", "Pictures"],
    "tasks.grounding.method": ["GroundingBatch", "GroundingContext", "GroundingMethod"],
    "tasks.retrieval.method": ["Items", "RetrievalBatch", "RetrievalContext", "RetrievalData", "RetrievalMethod"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module("mmbench.ops")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'mmbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mmbench.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_MODULE_OF, "ops"])
