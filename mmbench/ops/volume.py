"""Gram volumes, computed as base times height (Cicchetti et al., ICLR 2025, arXiv 2412.11959).

The base of a parallelotope belongs to the candidate alone. Once the candidate's vectors are made orthonormal,
every anchor's height above it takes k - 1 matrix products, and no k x k determinant is ever built.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmbench.ops.precision import full_precision

_FLOOR = 1e-12
# Pairs scored at once. On a CPU the temporaries should stay in cache; a GPU wants few, large kernels.
_BLOCK_PAIRS = {"cpu": 1 << 21}
_LARGE_BLOCK = 1 << 26


def gram_volume(anchor: Tensor, *others: Tensor, mask: Tensor | None = None) -> Tensor:
    """The volume spanned by each anchor with each candidate's vectors: (Q, d) and k - 1 times (N, d) to (Q, N).

    `mask` is (N, k - 1) and False where a candidate lacks a modality, which is then left out of its volume.
    Inputs are not normalised. The result is float32, or float64 if an input is.
    """
    return _all_pairs(anchor, others, mask, with_base=True)


def gram_height(anchor: Tensor, *others: Tensor, mask: Tensor | None = None) -> Tensor:
    """`gram_volume` divided by the candidate's base: each anchor's distance from the candidate's span."""
    return _all_pairs(anchor, others, mask, with_base=False)


def gram_base(*others: Tensor, mask: Tensor | None = None) -> Tensor:
    """The volume of each candidate's own vectors, (N,). It multiplies every score of that candidate."""
    _check(others, others, mask)
    with full_precision(*others) as vectors:
        return _root(orthonormalise(vectors, mask)[1])


def paired_volume(anchor: Tensor, *others: Tensor, mask: Tensor | None = None) -> Tensor:
    """The diagonal of `gram_volume` for N anchors and N candidates, (N,)."""
    vectors = (anchor, *others)
    _check(vectors, others, mask)
    if mask is not None:
        mask = torch.cat([torch.ones_like(mask[:, :1]), mask], dim=1)
    return gram_base(*vectors, mask=mask)


def _all_pairs(anchor: Tensor, others: Sequence[Tensor], mask: Tensor | None, with_base: bool) -> Tensor:
    _check((anchor, *others), others, mask)
    with full_precision(anchor, *others) as (anchor, *vectors):
        directions, base_squared = orthonormalise(vectors, mask)
        candidates = len(base_squared)
        result = anchor.new_empty(len(anchor), candidates)
        step = max(1, _BLOCK_PAIRS.get(anchor.device.type, _LARGE_BLOCK) // max(1, candidates))
        for start in range(0, len(anchor), step):
            block = anchor[start : start + step]
            squared = block.square().sum(dim=1, keepdim=True)
            for direction in directions:
                along = block @ direction.T  # (block, N)
                squared = torch.addcmul(squared, along, along, value=-1)
            result[start : start + step] = _root(squared * base_squared if with_base else squared)
        return result


def orthonormalise(vectors: Sequence[Tensor], mask: Tensor | None = None) -> tuple[list[Tensor], Tensor]:
    """Modified Gram-Schmidt on k tensors (..., d). Returns their unit directions and squared volume (...).

    `mask` broadcasts to (..., k). Where it is False, that vector is left out and its direction is zero.
    """
    directions: list[Tensor] = []
    base_squared = vectors[0].new_ones(vectors[0].shape[:-1])
    for index, residual in enumerate(vectors):
        present = None if mask is None else mask[..., index].bool()
        if present is not None:
            residual = torch.where(present[..., None], residual, 0)
        for direction in directions:
            residual = residual - (residual * direction).sum(dim=-1, keepdim=True) * direction
        length_squared = residual.square().sum(dim=-1)
        directions.append(residual * length_squared.clamp_min(_FLOOR).rsqrt()[..., None])
        base_squared = base_squared * (length_squared if present is None else torch.where(present, length_squared, 1))
    return directions, base_squared


def _root(squared: Tensor) -> Tensor:
    # The root's slope is infinite at 0, so stay just above it when a gradient is wanted.
    return squared.clamp_min(_FLOOR if squared.requires_grad else 0).sqrt()


def _check(vectors: Sequence[Tensor], others: Sequence[Tensor], mask: Tensor | None) -> None:
    if not others:
        raise ValueError("A volume needs at least one modality on the candidates' side.")
    shapes = [tuple(vector.shape) for vector in vectors]
    if any(len(shape) != 2 or shape[1] != shapes[0][-1] for shape in shapes) or len({len(o) for o in others}) > 1:
        raise ValueError(f"Expected an anchor (Q, d) and modalities that are all (N, d), but got {shapes}.")
    if len(vectors) > shapes[0][1]:
        raise ValueError(f"{len(vectors)} vectors in {shapes[0][1]} dimensions always have volume 0.")
    if mask is not None and mask.shape != (expected := (len(others[0]), len(others))):
        raise ValueError(f"The mask must be (N, k - 1) = {expected}, but it is {tuple(mask.shape)}.")
