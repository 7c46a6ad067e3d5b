"""From inputs to features. Frozen and trainable towers go through the same two steps."""

import random
import re
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from mmbench.backbones.features import Features
from mmbench.backbones.towers import AudioTower, ImageTower, Part, TextTower, Tower
from mmbench.console import note
from mmbench.errors import UsageError, is_out_of_memory
from mmbench.media.audio import read_sound
from mmbench.media.image import augment, read_picture, resized_crop
from mmbench.media.sampling import Sampling, segment_indices
from mmbench.media.sources import Source
from mmbench.media.video import read_frames
from mmbench.ops import on_host, pool_tokens, to_device

# In place of a number of tokens: every patch, as a unit vector in the space that pictures share with text.
PATCHES = -1
# Or the states of the picture tower's trunk. With TRUNK_ONLY its top is not run, and the pooled vectors are zeros.
TRUNK, TRUNK_ONLY = -2, -3
# Or a picture's feature map, a detector's boxes, or all the tokens of a text.
CELLS, DETECTIONS, SEQUENCE = -4, -5, -6
OUTPUTS = {PATCHES: "patches", TRUNK: "trunk", CELLS: "cells", DETECTIONS: "detections", SEQUENCE: "sequence"}


def effective_view(source: Source, view: int) -> int:
    """View 0 is the plain input. Only pictures have others."""
    return view if source.kind in ("image", "video") else 0


def read_parts(tower: Tower, source: Source, sampling: Sampling, view: int = 0) -> list[Part]:
    """Decode and preprocess one input. A view is keyed by the file's content, never by its batch."""
    if isinstance(tower, TextTower):
        return _pieces(tower, source.text) if sampling.long_texts == "mean" else [tower.prepare(source.text)]
    assert source.path is not None
    if isinstance(tower, AudioTower):
        sound = read_sound(source.path, tower.sample_rate, sampling.max_seconds)
        # Codecs pad the end by a few milliseconds, which must not count as a window of its own.
        count = max(1, -(-(len(sound) - tower.sample_rate // 4) // tower.window))
        chosen = sorted(set(segment_indices(count, sampling.audio_windows)))
        return [tower.prepare(sound[index * tower.window : (index + 1) * tower.window]) for index in chosen]
    assert isinstance(tower, ImageTower)
    rng = random.Random(f"{source.content} {view}") if view else None
    if source.kind == "video":
        pictures = read_frames(source.path, lambda times: sampling.frame_indices(times, rng))
    else:
        pictures = [read_picture(source)]
    if rng and sampling.crops == "wide":
        return [tower.prepare(resized_crop(picture, tower.size, rng), "squash") for picture in pictures]
    return [tower.prepare(picture, sampling.resize) for picture in (augment(pictures, rng) if rng else pictures)]


def encode_parts(tower: Tower, inputs: Sequence[Sequence[Part]], tokens: int, device: torch.device) -> Features:
    """Each input's vector is the normalised mean of its parts' unit vectors. One with no parts is absent."""
    counts = [len(parts) for parts in inputs]
    present = to_device([count > 0 for count in counts], device)
    pooled = torch.zeros(len(inputs), tower.width, device=device)
    if not (flat := [part for parts in inputs for part in parts]):
        if not tokens:
            return Features(pooled, present)
        blank = pooled.new_zeros(len(inputs), max(1, tokens), tower.token_width)
        return Features(pooled, present, blank, blank[..., 0].bool())
    lengths = to_device([part.length for part in flat], device)
    vectors, states, mask = through(
        tower, partial(_run, tower, tokens), to_device(tower.collate(flat), device), lengths
    )
    with torch.autocast(device.type, enabled=False):
        owner = to_device(torch.arange(len(inputs)).repeat_interleave(torch.tensor(counts)), device)
        pooled = normalize(pooled.index_add(0, owner, normalize(vectors.float(), dim=1)), dim=1)
        if not tokens:
            return Features(pooled, present)
        if tokens == PATCHES:  # of single pictures
            return Features(pooled, present, normalize(states.float(), dim=2), mask)
        if tokens < 0:
            return Features(pooled, present, *(_in_rows(each, present) for each in (states.float(), mask)))
        states, mask = (pad_sequence(t.split(counts), batch_first=True).flatten(1, 2) for t in (states.float(), mask))
        return Features(pooled, present, *pool_tokens(states, mask, tokens))


def through(tower: Tower, run: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> list[Tensor]:
    """`in_small_batches` of the tower's own size, which is halved for good whenever memory runs out."""
    while True:
        size = min(len(inputs[0]), tower.batch_size(inputs[0].device))
        try:
            return in_small_batches(run, size, *inputs)
        except RuntimeError as error:
            # In training, a second try would draw other dropout than a run with more memory does.
            if not is_out_of_memory(error) or size == 1 or torch.is_grad_enabled():
                raise
        while tower.batch_size(inputs[0].device) > size // 2:
            tower.halvings += 1
        note(
            f"Out of memory, so {type(tower).__name__} goes on with {tower.batch_size(inputs[0].device)} inputs a pass."
        )


def in_small_batches(run: Callable[..., Sequence[Tensor]], size: int, *inputs: Tensor) -> list[Tensor]:
    """The outputs of `run`, with the memory of one small batch however many rows there are.

    A contrastive step needs all its embeddings at once, so in training each batch is computed again
    during the backward pass instead of keeping its activations.
    """
    recompute = torch.is_grad_enabled() and len(inputs[0]) > size
    outputs = [
        checkpoint(run, *batch, use_reentrant=False) if recompute else run(*batch)
        for batch in zip(*(each.split(size) for each in inputs), strict=True)
    ]
    return [torch.cat(pieces) for pieces in zip(*outputs, strict=True)]


def _run(tower: Tower, tokens: int, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    mask: Tensor | None = None
    if not tokens:
        vectors = tower.vectors(values, lengths)
        return vectors, vectors[:, :0, None], vectors[:, :0].bool()
    if not tower.gives_tokens:
        raise UsageError(f"This method reads token features, and {type(tower).__name__} gives only pooled ones.")
    if tokens > 0 or not isinstance(tower, ImageTower):
        vectors, states, mask = tower(values, lengths)
    elif tokens == TRUNK_ONLY:
        states = tower.trunk_states(values)
        vectors = states.new_zeros(len(states), tower.width)
    else:
        vectors, states, mask = getattr(tower, f"with_{OUTPUTS[tokens]}")(values, lengths)
    return vectors, states, states.new_ones(states.shape[:2], dtype=torch.bool) if mask is None else mask


def _in_rows(values: Tensor, present: Tensor) -> Tensor:
    """`values` in the present rows, and zeros in the others."""
    if len(values) == len(present):
        return values
    rows = to_device(on_host(present).nonzero()[:, 0], values.device)
    return values.new_zeros(len(present), *values.shape[1:]).index_put((rows,), values)


def _pieces(tower: TextTower, text: str) -> list[Part]:
    """Pieces that each fit, by halving at the sentence end nearest the middle, or else between words."""
    if not (whole := tower.prepare(text)).truncated or len(text) < 2:
        return [whole]
    cuts = [m.end() for m in re.finditer(r"[.!?] ", text)] or [m.end() for m in re.finditer(" ", text)]
    cut = min(cuts or [len(text) // 2], key=lambda place: abs(2 * place - len(text)))
    return _pieces(tower, text[:cut].strip()) + _pieces(tower, text[cut:].strip())
