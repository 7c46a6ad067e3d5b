"""From a name, a hub id or a folder to files on disk and their hash, without importing torch."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mmbench.backbones.catalogue import STAND_IN_DETECTOR, STAND_INS
from mmbench.errors import UsageError, unknown
from mmbench.options import BackboneOptions
from mmbench.specs import WEIGHTS, BackboneSpec
from mmbench.storage.hashing import digest, file_digests
from mmbench.storage.hub import snapshot, split_revision

FROM_SCRATCH = " from scratch"  # ends the name of a model whose weights are not used
_OPEN_CLIP = "open_clip_config.json"
_SETTINGS = (
    "config.json",
    "*processor_config.json",
    "*.index.json",
    "tokenizer*",
    "*tokens*.json",
    "vocab.*",
    "merges.txt",
    "*.model",
)


@dataclass(frozen=True)
class Checkpoint:
    """One model. Its files are fetched and hashed when first needed."""

    spec: BackboneSpec
    reference: str  # a hub id, a folder, or the name of a backbone without weights
    scratch: bool = False  # take only its architecture and preprocessing, with random weights

    @property
    def pretrained(self) -> bool:
        return not self.scratch and (self.spec.model_type is not None or self.spec.trains_itself)

    @property
    def name(self) -> str:
        return model_name(self.reference) + FROM_SCRATCH * self.scratch

    @cached_property
    def folder(self) -> Path | None:
        return model_folder(self.reference, self.spec.settings, self._weights) if self.spec.model_type else None

    @cached_property
    def revision(self) -> str:
        """The hash of the weights, the settings and the adapter's version: equal for a hub model and its copy."""
        contents = (
            model_files_digest(self.folder, self.reference, self.spec.settings, self._weights) if self.folder else {}
        )
        return digest(self.spec.name, self.spec.version, contents)[:16]

    @property
    def _weights(self) -> Sequence[str]:
        return () if self.scratch else self.spec.weights

    def load(self, dtype: Any) -> dict[str, Any]:
        """Its towers by name."""
        return self.spec.load()(self.folder, dtype, **({"pretrained": False} if self.scratch else {}))


class Backbone:
    """The model that embeds text, and the models that stand beside it for other towers."""

    def __init__(
        self, reference: str, options: BackboneOptions, specs: Sequence[BackboneSpec], named: bool = True
    ) -> None:
        """`named` is False if the task's default stands in for the user's choice."""
        self.options, self.named, self._specs = options, named, specs
        self.main = whole = _checkpoint(reference, specs)
        if options.text:
            self.main = _checkpoint(options.text, specs)
            if "text" not in self.main.spec.towers:
                raise UsageError(f"backbone.text={options.text} has no text encoder. Try bert.")
        if "text" not in self.main.spec.towers:
            raise UsageError(
                f"{reference} has no text encoder, so it cannot be the backbone. "
                f"Put it beside one, with --set backbone.{self.main.spec.towers[0]}={reference}."
            )
        if not options.pretrained and self.main.pretrained:
            if not self.main.spec.from_scratch:
                able = ", ".join(spec.name for spec in specs if spec.from_scratch)
                raise UsageError(f"{reference} cannot start from random weights. These can: {able}, tiny.")
            self.main = replace(self.main, scratch=True)
        self._providers = {"text": self.main}
        for tower, stand_in in STAND_INS.items():
            chosen = getattr(options, tower) or (None if tower in whole.spec.towers else stand_in)
            provider = _checkpoint(chosen, specs) if chosen else whole if options.text else self.main
            if tower not in provider.spec.towers:
                raise UsageError(f"backbone.{tower}={chosen} has no {tower} encoder. Try {stand_in}.")
            self._providers[tower] = provider

    def provider(self, tower: str) -> Checkpoint:
        return self._providers[tower]

    def detector(self) -> Backbone:
        """The open-vocabulary detector: `backbone.detector`, else this model if it is one, else OWL-ViT."""
        reference = self.options.detector or (self.main.reference if self.main.spec.detects else STAND_IN_DETECTOR)
        found = Backbone(reference, BackboneOptions.parse("backbone", {}), self._specs)
        if not found.main.spec.detects:
            raise UsageError(f"backbone.detector={reference} detects nothing. Try {STAND_IN_DETECTOR}.")
        return found

    def aligned(self, tower: str) -> bool:
        """Whether this tower shares the text's embedding space."""
        return self._providers[tower] == self.main


def model_reference(reference: str, what: str) -> str:
    """A folder's absolute path, or else a hub id."""
    if (path := Path(reference).expanduser()).is_dir():
        return str(path.resolve())
    if reference.count("/") != 1 or reference.startswith(("/", ".", "~")):
        raise UsageError(f"The {what} folder {reference} does not exist. A hub id looks like owner/name.")
    return reference


def model_name(reference: str) -> str:
    """How results call a model. A folder goes by its own name, so that no local path is stored."""
    folder = Path(reference)
    return folder.name if folder.is_absolute() else split_revision(reference)[0]


def model_folder(reference: str, also: Sequence[str] = (), weights: Sequence[str] = WEIGHTS) -> Path:
    return _fetched(reference, weights or ["config.json"], (*_SETTINGS, *also))


def model_files_digest(
    folder: Path, reference: str, also: Sequence[str] = (), weights: Sequence[str] = WEIGHTS
) -> dict[str, str]:
    """The hash of each file that decides what the model computes."""
    files = [path for pattern in (*_SETTINGS, *also) for path in folder.glob(pattern) if path.is_file()]
    if weights:
        if not weight_files(folder, weights):
            raise UsageError(f"{reference} has no weights: expected {' or '.join(weights)}.")
        files += weight_files(folder, weights)
    return {path.name: value for path, value in file_digests(files).items()}


def weight_files(folder: Path, patterns: Sequence[str] = WEIGHTS) -> list[Path]:
    return next((found for pattern in patterns if (found := list(folder.glob(pattern)))), [])


def _checkpoint(reference: str, specs: Sequence[BackboneSpec]) -> Checkpoint:
    for spec in specs:
        if reference in (spec.name, spec.default_model):
            return Checkpoint(spec, spec.default_model or spec.name)
    if "/" not in reference and not Path(reference).expanduser().is_dir():
        raise unknown("backbone", reference, (spec.name for spec in specs))
    reference = model_reference(reference, "backbone")
    model_type = _model_type(_fetched(reference, ["config.json", _OPEN_CLIP], [_OPEN_CLIP]))
    if model_type is None:
        raise UsageError(f"{reference} is not a transformers model: it needs a config.json with a model_type.")
    for spec in specs:
        if spec.model_type == model_type:
            return Checkpoint(spec, reference)
    supported = ", ".join(spec.model_type for spec in specs if spec.model_type)
    raise UsageError(f"{reference} is a {model_type} model. Supported kinds: {supported}.")


def _model_type(folder: Path) -> str | None:
    """A model that comes in several formats is taken as transformers reads it, which needs no extra."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        config = json.loads((folder / "config.json").read_bytes())
        return "timm" if "architecture" in config and "pretrained_cfg" in config else str(config["model_type"])
    return "open_clip" if (folder / _OPEN_CLIP).is_file() else None


def _fetched(reference: str, wanted: Sequence[str], extra: Sequence[str]) -> Path:
    if Path(reference).is_absolute():
        return Path(reference)
    return snapshot(reference, "model", wanted, extra, "Check the id, or give a local folder.")
