"""From a name, a hub id or a folder to files on disk and their hash, without importing torch."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mmbench.backbones.catalogue import STAND_INS
from mmbench.errors import UsageError, unknown
from mmbench.options import BackboneOptions
from mmbench.specs import BackboneSpec
from mmbench.storage.hashing import digest, file_digests
from mmbench.storage.hub import snapshot, split_revision

# In order of preference. transformers reads the second kind with `weights_only`, so neither runs code.
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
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

    @property
    def pretrained(self) -> bool:
        return self.spec.model_type is not None or self.spec.trains_itself

    @property
    def name(self) -> str:
        """How results call it. A folder goes by its own name, so that no local path is stored."""
        folder = Path(self.reference)
        return folder.name if folder.is_absolute() else split_revision(self.reference)[0]

    @cached_property
    def folder(self) -> Path | None:
        return _model_folder(self.reference, _WEIGHTS, _SETTINGS) if self.spec.model_type else None

    @cached_property
    def revision(self) -> str:
        """The hash of the weights, the settings and the adapter's version: equal for a hub model and its copy."""
        files: list[Path] = []
        if self.folder is not None:
            if not (weights := weight_files(self.folder)):
                raise UsageError(f"{self.reference} has no weights: expected {' or '.join(_WEIGHTS)}.")
            files = weights + [path for pattern in _SETTINGS for path in self.folder.glob(pattern) if path.is_file()]
        contents = {path.name: value for path, value in file_digests(files).items()}
        return digest(self.spec.name, self.spec.version, contents)[:16]


class Backbone:
    """The model that embeds text, and the models that stand beside it for other towers."""

    def __init__(
        self, reference: str, options: BackboneOptions, specs: Sequence[BackboneSpec], named: bool = True
    ) -> None:
        """`named` is False if the task's default stands in for the user's choice."""
        self.options, self.named = options, named
        self.main = _checkpoint(reference, specs)
        if "text" not in self.main.spec.towers:
            raise UsageError(
                f"{reference} has no text encoder, so it cannot be the backbone. "
                f"Put it beside one, with --set backbone.{self.main.spec.towers[0]}={reference}."
            )
        self._providers = {"text": self.main}
        for tower, stand_in in STAND_INS.items():
            chosen = getattr(options, tower) or (None if tower in self.main.spec.towers else stand_in)
            provider = _checkpoint(chosen, specs) if chosen else self.main
            if tower not in provider.spec.towers:
                raise UsageError(f"backbone.{tower}={chosen} has no {tower} encoder. Try {stand_in}.")
            self._providers[tower] = provider

    def provider(self, tower: str) -> Checkpoint:
        return self._providers[tower]

    def aligned(self, tower: str) -> bool:
        """Whether this tower shares the text's embedding space."""
        return self._providers[tower] == self.main


def weight_files(folder: Path) -> list[Path]:
    return next((found for pattern in _WEIGHTS if (found := list(folder.glob(pattern)))), [])


def _checkpoint(reference: str, specs: Sequence[BackboneSpec]) -> Checkpoint:
    for spec in specs:
        if reference in (spec.name, spec.default_model):
            return Checkpoint(spec, spec.default_model or spec.name)
    path = Path(reference).expanduser()
    if path.is_dir():
        reference = str(path.resolve())
    elif "/" not in reference:
        raise unknown("backbone", reference, (spec.name for spec in specs))
    elif reference.count("/") > 1 or reference.startswith(("/", ".", "~")):
        raise UsageError(f"The backbone folder {reference} does not exist.")
    try:
        model_type = json.loads((_model_folder(reference, ["config.json"], []) / "config.json").read_bytes())[
            "model_type"
        ]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise UsageError(
            f"{reference} is not a transformers model: it needs a config.json with a model_type."
        ) from None
    for spec in specs:
        if spec.model_type == model_type:
            return Checkpoint(spec, reference)
    supported = ", ".join(spec.model_type for spec in specs if spec.model_type)
    raise UsageError(f"{reference} is a {model_type} model. Supported kinds: {supported}.")


def _model_folder(reference: str, wanted: Sequence[str], extra: Sequence[str]) -> Path:
    if Path(reference).is_absolute():
        return Path(reference)
    return snapshot(reference, "model", wanted, extra, "Check the id, or give --backbone a local folder.")
