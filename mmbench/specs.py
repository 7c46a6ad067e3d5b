"""The records that hooks return. A `target` is `"module:name"`, imported only when it is needed."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mmbench.errors import UsageError
from mmbench.garbage import without_collecting
from mmbench.options import MethodOptions, Options

# In order of preference. The second kind is read with `weights_only`, so neither runs code.
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str
    target: Any
    description: str = ""

    def load(self) -> Any:
        if not isinstance(self.target, str):
            return self.target
        try:
            with without_collecting():
                return pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError) as error:
            raise UsageError(f"Cannot load {self.name!r} from {self.target}: {error}. Repair its plugin.") from error


@dataclass(frozen=True)
class Arm:
    """A control, run as `method:arm`: the method with some options fixed."""

    name: str
    options: Mapping[str, Any]
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class MethodSpec(Spec):
    """`target` is a subclass of the family's method class."""

    family: str
    options: type[MethodOptions] = MethodOptions
    arms: tuple[Arm, ...] = ()
    control: str | None = None  # the arm that its gain is reported over
    other_controls: tuple[str, ...] = ()  # further arms that it is held against
    # The settings of its paper, as `--set` names them, given the task's name and options. `backbone` names its model.
    recipe: Callable[[str, Any], Mapping[str, Any]] | None = None
    departures: tuple[str, ...] = ()  # from the paper, which remain with the recipe
    # Options that act only after training. Runs that differ in nothing else share one set of weights.
    test_time: tuple[str, ...] = ()
    # Whether one run stands for every seed. None means: exactly when nothing is trained.
    deterministic: bool | None = None
    # Which of the task's modalities it gets. With "each", `method:MODALITY` is an arm, and the bare name runs them all.
    reads: Literal["all", "each", "none"] = "all"
    citation: str = ""
    tag: str = ""  # a word that follows its name in every table
    pretrained_tag: str = ""  # the tag on a pretrained backbone, for a method that was published from scratch
    caveat: str = ""  # a sentence below its scores


@dataclass(frozen=True, kw_only=True)
class TaskSpec(Spec):
    """`target` is a subclass of `Task`; `record` is whatever that class needs to know about one dataset."""

    family: str
    options: type[Options]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    record: Any = None
    prepare: Callable[[Path | None], str | Path] | None = None  # from `--data` to the files that `target` reads
    version: int = 1  # raise it whenever a change could move a score
    backbone: str = "siglip"
    # Backbones that mean nothing here without pre-training, and those that stand in for them.
    pretrained_as: Mapping[str, str] = field(default_factory=dict)
    synthetic: bool = False
    quick: Mapping[str, Any] | None = None  # task options for a run of seconds, if `mmbench check` may use this task
    citation: str = ""


@dataclass(frozen=True, kw_only=True)
class BackboneSpec(Spec):
    """`target(folder, dtype)` returns a `Tower` for each name in `towers`, all in one embedding space."""

    towers: tuple[str, ...]  # among "text", "image" and "audio"
    model_type: str | None = None  # as in the model's config.json; None for a model that trains from scratch
    default_model: str | None = None  # the hub id that the bare name stands for
    trains_itself: bool = False  # whether its loader pre-trains it on generated data, in place of reading files
    from_scratch: bool = False  # whether `target` also takes `pretrained=False`, for random weights
    map_size: int | None = None  # the default input for its maps, if it is convolutional and so takes any size
    padded: bool = False  # whether, for its maps, a picture keeps its shape on a square canvas
    detects: bool = False  # whether its image tower has `with_detections`
    encodes_words: bool = False  # whether its text tower has `prepare_words`, which fusion tasks need
    # Its files, if they are not those of a transformers model: the weights in order of preference, and the settings.
    weights: tuple[str, ...] = WEIGHTS
    settings: tuple[str, ...] = ()
    version: int = 1  # raise it whenever a change could move a feature


@dataclass(frozen=True, kw_only=True)
class CommandSpec(Spec):
    """`target` is a `click.Command`."""
