"""What a plugin's own commands build on: generated text, the pictures to write it about, progress and output files.

Importing it imports no torch.
"""

from mmbench.console import note, progress
from mmbench.figures import figure_file
from mmbench.generation.asking import Inquiry, ask
from mmbench.generation.command import generation_options
from mmbench.generation.journal import Journal
from mmbench.generation.model import DEFAULT_MODEL, Answer, GenerationOptions, LanguageModel, Question, language_model
from mmbench.storage.atomic import replacing
from mmbench.tasks.grounding.boxed_pictures import BoxedObject, read_boxes
from mmbench.tasks.grounding.coco import is_expression_key
from mmbench.tasks.retrieval.picture_sets import Picture, list_pictures, with_digests
from mmbench.tasks.shards import Sample, find_shards, read_shard, write_shard

__all__ = [
    "DEFAULT_MODEL",
    "Answer",
    "BoxedObject",
    "GenerationOptions",
    "Inquiry",
    "Journal",
    "LanguageModel",
    "Picture",
    "Question",
    "Sample",
    "ask",
    "figure_file",
    "find_shards",
    "generation_options",
    "is_expression_key",
    "language_model",
    "list_pictures",
    "note",
    "progress",
    "read_boxes",
    "read_shard",
    "replacing",
    "with_digests",
    "write_shard",
]
