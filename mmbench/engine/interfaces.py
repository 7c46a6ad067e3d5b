"""What a task family gives the engine: a `Task` for planning, and a `Session` of `Trial`s for running."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mmbench.errors import UsageError

if TYPE_CHECKING:
    import numpy as np
    from torch import nn

    from mmbench.backbones.resolve import Backbone, Checkpoint
    from mmbench.engine.method import Method
    from mmbench.engine.origin import Origin
    from mmbench.leaderboard.records import Protocol, Scores
    from mmbench.options import MethodOptions, Needs, Tuning
    from mmbench.runtime import Runtime
    from mmbench.specs import TaskSpec
    from mmbench.tasks.audit import Inventory


@dataclass(frozen=True)
class Budget:
    epochs: int
    batch_size: int
    select: Literal["best", "last"]
    patience: int | None = None  # stop after this many epochs without a better validation score
    max_steps: int | None = None  # of a development run

    @classmethod
    def of(cls, options: Any) -> Budget:
        """From a task's options of the same names."""
        patience = getattr(options, "patience", None) if options.select == "best" else None
        return cls(options.epochs, options.batch_size, options.select, patience)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Conditions:
    """How a result came about within its protocol. These are shown with each row."""

    backbone: str  # empty, like the revision, if the inputs need no encoding
    revision: str
    encoders: Mapping[str, Mapping[str, str]]  # towers that come from another model
    precision: str  # as asked for; each run records what `auto` chose
    tuning: Tuning
    modalities: Sequence[str]
    preprocessing: Mapping[str, Any]
    rerank: int
    checkpoint: Mapping[str, Any] | None = None  # where its weights were trained, if that was not here
    init: Mapping[str, Any] | None = None  # where the weights that its training starts from were trained

    @property
    def weights_tuning(self) -> Tuning:
        """How the weights were trained, here or elsewhere."""
        return self.checkpoint["tuning"] if self.checkpoint else self.tuning

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Outcome:
    scores: Mapping[str, Scores]
    diagnostics: Mapping[str, float]
    details: Mapping[str, Any] = field(default_factory=dict)  # anything else to store with the run
    # If the trial `keeps_outputs`: what the method gave, with rows in the order of the examples.
    outputs: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    """The examples of one optimiser step, over all processes. Nothing of them is read until `load` is called."""

    ids: Sequence[str]
    load: Callable[[np.ndarray], Any]  # from places in `ids` to what the trial's model is called with


class Answers(ABC):
    """Predictions as files, so that other programs can make them or read them. It imports no torch until `mark`."""

    suffix = ".jsonl"

    @abstractmethod
    def questions(self, seeds: Sequence[int]) -> dict[str, list[dict[str, Any]]]:
        """The tables that outside code needs, by name: ids, inputs and splits."""

    @abstractmethod
    def write(self, path: Path, outputs: Mapping[str, np.ndarray]) -> None:
        """A trial's outputs, in a form that `mark` reads."""

    @abstractmethod
    def mark(self, path: Path) -> Outcome:
        """The scores of one seed's file."""


class Task(ABC):
    """Owns the data, its splits, the metrics and the budget. Nothing before `session` may import torch."""

    def __init__(self, spec: TaskSpec, options: Any, data: Path | None, limit: int | None) -> None:
        self.spec, self.options, self.limit = spec, options, limit
        self.notes: list[str] = []  # what the user should know about this data; shown, and stored with each run
        self.recipe: Collection[str] = ()  # the settings that a paper's recipe made; the plan fills it

    def arrange(self) -> None:  # noqa: B027
        """Check and divide what the constructor read. Everything but `inventory` is called after this."""

    def inventory(self) -> Inventory:
        """For `mmbench data check`."""
        raise UsageError(f"{self.spec.name} cannot list its data.")

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    @property
    @abstractmethod
    def budget(self) -> Budget | None:
        """None if there is no training data."""

    @property
    @abstractmethod
    def modalities(self) -> list[str]:
        """Those that a method could be given alone."""

    @abstractmethod
    def inputs(
        self, backbone: Backbone, tuning: Tuning, only: Sequence[str] | None
    ) -> tuple[dict[str, str], dict[str, Any]]:
        """The modalities that a method so tuned receives, each with its tower or "", and their preprocessing."""

    def meet(
        self, method: str, needs: Needs, backbone: Backbone, modalities: Sequence[str], tuning: Tuning
    ) -> dict[str, Any]:
        """Raise `NotApplicable` if the data cannot give what a method needs. Return any conditions that this adds."""
        return {}

    def other_models(self, needs: Needs, backbone: Backbone) -> dict[str, Checkpoint]:
        """Those that a method uses beside the backbone, by their role."""
        return {}

    def inputs_of(self, origin: Origin, backbone: Backbone) -> tuple[dict[str, str], dict[str, Any]]:
        """Like `inputs`, for weights that were trained elsewhere."""
        raise UsageError(
            f"A {origin.family} checkpoint cannot be scored on {self.spec.name}, a {self.spec.family} task."
        )

    def test_hashes(self) -> Sequence[tuple[str, str]]:
        """Each test item's id, with any hash by which a checkpoint may have seen it. Called after `protocol`."""
        return []

    def modalities_of(self, origin: Origin) -> Sequence[str] | None:
        """Those that a model from this checkpoint is fine-tuned on, or None for the usual ones."""
        return None

    def test_on_validation(self) -> None:
        """Put validation data in the test's place. Called before `protocol`."""
        raise UsageError(f"{self.spec.name} has no validation data to score on. Give --split test.")

    def answers(self) -> Answers:
        """Called after `protocol`."""
        raise UsageError(f"{self.spec.name} has no form for predictions.")

    def uses_backbone(self, backbone: Backbone, tuning: Tuning) -> bool:
        return True

    def runs_large_model(self, backbone: Backbone, conditions: Sequence[Conditions]) -> bool:
        """Whether half precision would pay on a CPU."""
        return backbone.main.folder is not None

    @abstractmethod
    def protocol(self, conditions: Sequence[Conditions]) -> Protocol:
        """Check the data that runs under these conditions will read, and fingerprint it."""

    @abstractmethod
    def session(self, runtime: Runtime, backbone: Backbone, wanted: Sequence[tuple[Conditions, Needs]]) -> Session:
        """Prepare what the pending runs share, such as frozen features."""


class Session(ABC):
    @abstractmethod
    def trial(self, method: type[Method], options: MethodOptions, conditions: Conditions, seed: int) -> Trial:
        """Build an untrained model. The engine has just seeded every generator."""

    def restored(self, method: type[Method], options: MethodOptions, conditions: Conditions, origin: Origin) -> Trial:
        """Build the model that a checkpoint's weights fit, for a task whose `inputs_of` took it."""
        raise NotImplementedError


class Trial(ABC):
    """One method with one seed on one task."""

    method: Method
    towers: nn.Module  # those that train with the method; empty if all are frozen
    model: nn.Module  # holds both; called with a loaded batch, it returns the mean loss
    # Whether the loss needs a whole batch at once. The trial then shares it among processes itself.
    couples_examples = False
    keeps_outputs = False  # set by the engine
    validates_every_epoch = True  # otherwise only the last, which is then the one selected

    @property
    @abstractmethod
    def steps_per_epoch(self) -> int: ...

    @property
    def weights(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    @property
    def is_small(self) -> bool:
        """Whether one thread trains it about as fast as several. Only asked if no large model runs."""
        return self.weights <= 1_000_000

    def prepare(self) -> None:  # noqa: B027
        """Let the method look at its data before training, if its family allows that."""

    @abstractmethod
    def fit(self) -> None:
        """Call the method's own `fit`."""

    @abstractmethod
    def batches(self, epoch: int) -> Iterable[Batch]:
        """Their order depends on the seed and the epoch alone."""

    @abstractmethod
    def validate(self) -> float | None:
        """The score that selects an epoch; higher is better. None if there is no validation data."""

    @abstractmethod
    def test(self) -> Outcome: ...

    def keepsake(self) -> tuple[dict[str, Any], np.ndarray] | None:
        """What its weights need to be used elsewhere: `Origin.shape`, and the marks of all that they were shown."""
        return None
