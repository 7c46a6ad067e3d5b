"""Towers that train, with LoRA or in full. They bypass the feature cache."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn

from mmbench.backbones.columns import Sources
from mmbench.backbones.encoding import TRUNK, TRUNK_ONLY, encode_parts
from mmbench.backbones.features import Features
from mmbench.backbones.reading import effective_view, read_parts
from mmbench.backbones.resolve import Backbone, Checkpoint
from mmbench.backbones.towers import Part, Tower
from mmbench.errors import UsageError
from mmbench.media.sampling import Sampling
from mmbench.media.sources import Source
from mmbench.options import MethodOptions, Tuning
from mmbench.runtime import Runtime

_KEPT_BYTES = 2 << 30
_PART_OVERHEAD = 1024  # for a short text, its tensor and key take more than its ids


def trainable_towers(backbone: Backbone, names: Iterable[str], lora_rank: int | None) -> nn.ModuleDict:
    """Fresh float32 towers. With a rank, only their LoRA adapters train."""
    loaded: dict[Checkpoint, dict[str, Tower]] = {}
    towers = nn.ModuleDict()
    for name in sorted(set(names)):
        checkpoint = backbone.provider(name)
        if checkpoint not in loaded:
            loaded[checkpoint] = checkpoint.load(torch.float32)
        towers[name] = tower = loaded[checkpoint][name]
        if lora_rank:
            if not tower.lora_targets:
                raise UsageError(f"{checkpoint.name} has no layers for LoRA. Use --set method.tuning=full.")
            from peft import LoraConfig, inject_adapter_in_model

            config = LoraConfig(r=lora_rank, lora_alpha=2 * lora_rank, target_modules=list(tower.lora_targets))
            inject_adapter_in_model(config, tower)
    return towers


def tuned_towers(
    backbone: Backbone, names: Iterable[str], tuning: Tuning, options: MethodOptions, runtime: Runtime
) -> nn.ModuleDict:
    """The towers for a method with `TrainingOptions`, on the device."""
    rank = options.model_dump()["lora_rank"] if tuning == "lora" else None
    return trainable_towers(backbone, names, rank).to(runtime.device).eval()


def merge_adapters(towers: nn.Module) -> None:
    """Add any LoRA adapters to the layers that they adapt, and take them away."""
    for parent in list(towers.modules()):
        for name, layer in parent.named_children():
            if hasattr(layer, "lora_A"):
                adapted: Any = layer
                adapted.merge()
                setattr(parent, name, adapted.get_base_layer())


class PartReader:
    """Decodes inputs for trainable towers, and keeps those that will be wanted again while they fit in 2 GiB."""

    def __init__(self, sampling: Sampling, runtime: Runtime, fixed_views: int) -> None:
        self.sampling, self.runtime, self.fixed_views = sampling, runtime, fixed_views
        self._kept: dict[tuple[str, str, int], list[Part]] = {}
        self._room = _KEPT_BYTES

    def read(self, tower: Tower, sources: Sources, view: int) -> list[list[Part]]:
        def key(source: Source) -> tuple[str, str, int]:
            return source.kind, source.content, effective_view(source, view)

        wanted = {key(source): source for source in sources if source and key(source) not in self._kept}
        with ThreadPoolExecutor(self.runtime.decoders) as pool:
            decoded = pool.map(lambda source: read_parts(tower, source, self.sampling, view), wanted.values())
            fresh = dict(zip(wanted, decoded, strict=True))
        for name, parts in fresh.items():
            if name[2] < self.fixed_views and self._room > 0:
                self._kept[name] = parts
                self._room -= sum(part.values.nbytes + _PART_OVERHEAD for part in parts)
        return [fresh.get(key(source)) or self._kept[key(source)] if source else [] for source in sources]


class TrainableColumn:
    def __init__(self, tower: Tower, sources: Sources, reader: PartReader, tokens: int) -> None:
        self._tower, self._sources, self._reader = tower, sources, reader
        self._tokens = TRUNK_ONLY if tokens == TRUNK else tokens

    def load(self, rows: Sequence[int], view: int = 0) -> list[list[Part]]:
        return self._reader.read(self._tower, [self._sources[row] for row in rows], view)

    def encode(self, loaded: list[list[Part]]) -> Features:
        return encode_parts(self._tower, loaded, self._tokens, self._reader.runtime.device)

    def truncated(self) -> int:
        texts = [source for source in self._sources if source and source.kind == "text"]
        return sum(parts[0].truncated for parts in self._reader.read(self._tower, texts, 0))
