"""The per-item feature cache.

A cache is a folder of shards that never change. Each is written under a temporary name, then renamed to the
hash of its content. So a crash leaves nothing half-written, writers need no lock, and damage is noticed.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors.torch import load_file, save
from torch import Tensor

from mmbench.console import note
from mmbench.storage.atomic import write_atomically
from mmbench.storage.hashing import digest, file_digests
from mmbench.storage.locations import cache_folder

_FORMAT = 1


class FeatureCache:
    """Rows of named tensors under keys that `digest` made."""

    def __init__(self, label: str, settings: Mapping[str, Any]) -> None:
        """`settings` is everything besides the input that decides a row. `label` only names the cache for people."""
        self.folder = cache_folder("features") / digest(_FORMAT, settings)
        self._about = {"backbone": label, **settings}
        self._shards: dict[str, dict[str, Tensor]] = {}
        self._places: dict[str, tuple[str, int]] = {}

    def missing(self, keys: Sequence[str]) -> list[str]:
        """The keys that no writer has stored yet."""
        if any(key not in self._places for key in keys):
            unseen = [path for path in sorted(self.folder.glob("*.safetensors")) if path.stem not in self._shards]
            for path, content_hash in file_digests(unseen).items():
                if content_hash == path.stem:
                    self._open(path)
                else:
                    note(f"Removing the damaged cache file {path}; its features will be encoded again.")
                    path.unlink(missing_ok=True)
        return [key for key in keys if key not in self._places]

    def put(self, keys: Sequence[str], tensors: Mapping[str, Tensor]) -> None:
        packed = torch.frombuffer(bytearray.fromhex("".join(keys)), dtype=torch.uint8).view(len(keys), -1)
        content = save({"keys": packed, **{name: tensor.contiguous() for name, tensor in tensors.items()}})
        if not (self.folder / "about.json").exists():
            write_atomically(self.folder / "about.json", json.dumps(self._about).encode())
        path = self.folder / f"{xxhash.xxh3_128_hexdigest(content)}.safetensors"
        write_atomically(path, content)
        self._open(path)

    def get(self, keys: Sequence[str | None]) -> dict[str, Tensor]:
        """The stored rows, and zeros where a key is None. Only those rows are read from disk."""
        sample = next(iter(self._shards.values()))
        blank = Tensor.new_zeros if None in keys else Tensor.new_empty
        result = {name: blank(tensor, (len(keys), *tensor.shape[1:])) for name, tensor in sample.items()}
        moves: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for position, key in enumerate(keys):
            if key is not None:
                shard, row = self._places[key]
                moves[shard].append((position, row))
        for shard, pairs in moves.items():
            positions, rows = torch.tensor(pairs).unbind(dim=1)
            for name, tensor in self._shards[shard].items():
                result[name][positions] = tensor[rows]
        return result

    def put_sequences(self, keys: Sequence[str], sequences: Sequence[Tensor], tensors: Mapping[str, Tensor]) -> None:
        """Rows that also have a sequence of any length, stored without padding."""
        lengths = torch.tensor([len(each) for each in sequences])
        bounds = torch.stack([lengths.cumsum(dim=0) - lengths, lengths.cumsum(dim=0)], dim=1)
        self.put(keys, {"steps": torch.cat(list(sequences)), "bounds": bounds, **tensors})

    def get_sequences(self, keys: Sequence[str]) -> list[dict[str, Tensor]]:
        """The rows that `put_sequences` stored, each with its sequence under `steps`."""
        places = [(self._shards[shard], row) for shard, row in map(self._places.__getitem__, keys)]
        return [
            {
                name: tensor[slice(*shard["bounds"][row].tolist()) if name == "steps" else row]
                for name, tensor in shard.items()
            }
            for shard, row in places
        ]

    def _open(self, path: Path) -> None:
        tensors = load_file(path)  # memory-mapped
        for row, key in enumerate(tensors.pop("keys").numpy()):
            self._places.setdefault(key.tobytes().hex(), (path.stem, row))
        self._shards[path.stem] = tensors
