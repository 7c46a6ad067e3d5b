"""From parts to features, alike for frozen and trainable towers."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from mmbench.backbones.features import Features
from mmbench.backbones.passes import through
from mmbench.backbones.towers import ImageTower, Part, Tower
from mmbench.errors import UsageError
from mmbench.ops import on_host, pool_tokens, to_device

# In place of a number of tokens: every patch, as a unit vector in the space that pictures share with text.
PATCHES = -1
# Or the states of the picture tower's trunk. With TRUNK_ONLY its top is not run, and the pooled vectors are zeros.
TRUNK, TRUNK_ONLY = -2, -3
# Or a picture's feature map, a detector's boxes, or all the tokens of a text.
CELLS, DETECTIONS, SEQUENCE = -4, -5, -6
OUTPUTS = {PATCHES: "patches", TRUNK: "trunk", CELLS: "cells", DETECTIONS: "detections", SEQUENCE: "sequence"}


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
