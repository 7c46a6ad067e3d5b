"""Frozen towers: each distinct input is encoded once, for all methods, seeds and later commands."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from mmbench.backbones.cache import FeatureCache
from mmbench.backbones.columns import Sources
from mmbench.backbones.decoders import decoded
from mmbench.backbones.encoding import DETECTIONS, OUTPUTS, SEQUENCE, TRUNK, encode_parts
from mmbench.backbones.features import Features
from mmbench.backbones.reading import effective_view, read_parts
from mmbench.backbones.resolve import Backbone, Checkpoint
from mmbench.backbones.towers import Tower
from mmbench.console import progress
from mmbench.errors import MMBenchError
from mmbench.media.sampling import Sampling
from mmbench.media.sources import TOWER_OF, Kind, Source
from mmbench.ops import prefix_mask
from mmbench.runtime import Runtime
from mmbench.storage.hashing import digest

# A crash costs at most this much work.
_FLUSH_SECONDS, _FLUSH_ROWS = 15, 4096


def load_frozen(checkpoint: Checkpoint, dtype: torch.dtype) -> dict[str, Tower]:
    # A backbone without weights must give the same features every time, and no seed may notice the load.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        # Loading in the low precision is faster than casting at every layer.
        return checkpoint.load(dtype)


class FrozenEncoder:
    def __init__(self, backbone: Backbone, sampling: Sampling, runtime: Runtime) -> None:
        self.backbone, self.sampling, self.runtime = backbone, sampling, runtime
        self._towers: dict[Checkpoint, dict[str, Tower]] = {}
        self._caches: dict[tuple[Kind, int], FeatureCache] = {}

    def encode(self, label: str, kind: Kind, sources: Sources, views: int = 1, tokens: int = 0) -> None:
        """Put `sources` in the cache. The model is loaded only if some are not there yet."""
        work = {self._key(source, view): (source, view) for source in sources if source for view in range(views)}
        for keys in self.runtime.turns_to_fill(partial(self._missing, kind, work, tokens)):
            self._encode(label, kind, {key: work[key] for key in keys}, tokens)

    def encode_here(self, kind: Kind, sources: Sequence[Source], tokens: int = 0) -> None:
        """Like `encode`, without a progress bar, and for inputs that the other processes know nothing of."""
        work = {self._key(source, 0): (source, 0) for source in sources}
        if keys := self._missing(kind, work, tokens):
            self._encode(None, kind, {key: work[key] for key in keys}, tokens)

    def column(self, kind: Kind, sources: Sources, views: int = 1, tokens: int = 0) -> FrozenColumn:
        """The features of inputs that `encode` has seen."""
        keys = [[self._key(source, view) if source else None for source in sources] for view in range(views)]
        states = self._cache(kind, tokens) if tokens else None
        return FrozenColumn(keys, self._cache(kind, 0), states, self.runtime, tokens)

    def unload(self) -> None:
        self._towers.clear()

    def _missing(self, kind: Kind, work: Mapping[str, tuple[Source, int]], tokens: int) -> list[str]:
        absent = {key for size in {0, tokens} for key in self._cache(kind, size).missing(list(work))}
        # Texts of like length share a batch, which saves padding.
        return sorted(absent, key=lambda key: (len(work[key][0].text), key))

    def _key(self, source: Source, view: int) -> str:
        view = effective_view(source, view)
        return digest(source.content, view, *(["wide"] if view and self.sampling.crops == "wide" else []))

    def _cache(self, kind: Kind, tokens: int) -> FeatureCache:
        if (kind, tokens) not in self._caches:
            checkpoint = self.backbone.provider(TOWER_OF[kind])
            settings = {
                "revision": checkpoint.revision,
                "input": kind,
                "preprocessing": self.sampling.relevant_to(kind),
                "precision": self.runtime.precision,
                "output": ({0: "pooled"} | OUTPUTS).get(tokens, f"{tokens} tokens"),
            }
            self._caches[kind, tokens] = FeatureCache(checkpoint.name, settings)
        return self._caches[kind, tokens]

    def tower(self, kind: Kind) -> Any:
        checkpoint = self.backbone.provider(TOWER_OF[kind])
        if checkpoint not in self._towers:
            self._towers[checkpoint] = load_frozen(checkpoint, self.runtime.dtype)
        return self._towers[checkpoint][TOWER_OF[kind]].to(self.runtime.device).eval()

    def _encode(self, label: str | None, kind: Kind, work: Mapping[str, tuple[Source, int]], tokens: int) -> None:
        tower, keys = self.tower(kind), list(work)
        parts_each = {"video": self.sampling.frames, "audio": self.sampling.audio_windows}.get(kind, 1)
        size = max(1, tower.batch_size(self.runtime.device) // parts_each)
        inputs = decoded(
            lambda job: read_parts(tower, job[0], self.sampling, job[1]), list(work.values()), self.runtime, size
        )
        unsaved: list[Features] = []
        truncated: list[bool] = []
        saved, saved_at = 0, time.monotonic()

        def flush() -> None:
            nonlocal saved, saved_at
            if unsaved:
                features, start = Features.join(unsaved), saved
                unsaved.clear()
                saved, saved_at = start + len(features), time.monotonic()
                self._store(kind, keys[start:saved], features.to("cpu"), truncated[start:saved], tokens)

        bar = progress(f"Encoding {label} ({len(keys):,})", len(keys)) if label else nullcontext(lambda _: None)
        with bar as advance, torch.no_grad():
            try:
                for batch in batched(inputs, size, strict=False):
                    truncated += [parts[0].truncated for parts in batch]
                    with self.runtime.autocast():
                        unsaved.append(encode_parts(tower, batch, tokens, self.runtime.device))
                    advance(len(batch))
                    if time.monotonic() - saved_at > _FLUSH_SECONDS or len(truncated) - saved >= _FLUSH_ROWS:
                        flush()
            finally:
                flush()  # keep the finished work on Ctrl-C or a broken file

    def _store(self, kind: Kind, keys: list[str], features: Features, truncated: list[bool], tokens: int) -> None:
        if not features.pooled.isfinite().all():
            raise MMBenchError(f"The backbone gave non-finite {kind} features. Try --set backbone.precision=fp32.")
        absent = set(self._cache(kind, 0).missing(keys))
        if rows := [row for row, key in enumerate(keys) if key in absent]:
            pooled = {"pooled": features.pooled[rows], "truncated": torch.tensor(truncated)[rows]}
            self._cache(kind, 0).put([keys[row] for row in rows], pooled)
        if features.tokens is None or features.token_mask is None:
            return
        states = features.tokens if tokens == DETECTIONS else features.tokens.to(self.runtime.dtype)
        if tokens == SEQUENCE:
            sequences = [own[mask] for own, mask in zip(states, features.token_mask, strict=True)]
            self._cache(kind, tokens).put_sequences(keys, sequences, {})
        else:
            self._cache(kind, tokens).put(keys, {"tokens": states, "token_mask": features.token_mask})


class FrozenColumn:
    """Pooled features are held in memory. Tokens stay on disk until a batch wants them."""

    def __init__(
        self,
        keys: list[list[str | None]],
        pooled: FeatureCache,
        tokens: FeatureCache | None,
        runtime: Runtime,
        output: int,
    ) -> None:
        self._keys, self._tokens, self._device, self._output = keys, tokens, runtime.device, output
        present = torch.tensor([key is not None for key in keys[0]])
        stored = [pooled.get(view) for view in keys]
        self._views = [Features(view["pooled"], present) for view in stored]
        self.cut = stored[0]["truncated"]  # which texts were longer than the tower holds

    def load(self, rows: Sequence[int], view: int = 0) -> Features:
        view %= len(self._views)
        features = self._views[view][torch.tensor(rows)]
        if self._tokens is None:
            return features
        keys = [self._keys[view][row] for row in rows]
        if self._output == SEQUENCE:
            sequences = [each["steps"] for each in self._tokens.get_sequences(list(filter(None, keys)))]
            states = pad_sequence(sequences, batch_first=True).float()
            return replace(
                features,
                tokens=states,
                token_mask=prefix_mask(torch.tensor(list(map(len, sequences))), states.shape[1]),
            )
        stored = self._tokens.get(keys)
        # A trunk's states go on into the tower's top, under autocast, and would only be cast back.
        states = stored["tokens"] if self._output == TRUNK else stored["tokens"].float()
        return replace(features, tokens=states, token_mask=stored["token_mask"])

    def encode(self, loaded: Features) -> Features:
        return loaded.to(self._device)

    def truncated(self) -> int:
        return int(self.cut.sum())
