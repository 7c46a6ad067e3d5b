"""Finding the valid steps of padded arrays (n, T, ...). Each result is a mask (n, T)."""

import numpy as np

from mmbench.errors import UsageError


def filled_steps(values: np.ndarray) -> np.ndarray:
    """The steps with any finite value other than 0."""
    return (np.isfinite(values) & (values != 0)).any(axis=tuple(range(2, values.ndim)))


def from_first(filled: np.ndarray) -> np.ndarray:
    return np.logical_or.accumulate(filled, axis=1)


def first_to_last(filled: np.ndarray) -> np.ndarray:
    return from_first(filled) & from_first(filled[:, ::-1])[:, ::-1]


def first_steps(lengths: np.ndarray, steps: int, what: str) -> np.ndarray:
    lengths = np.asarray(lengths).reshape(len(lengths), -1)
    if lengths.shape[1] != 1 or (bad := (lengths < 0) | (lengths > steps) | (lengths % 1 != 0)).any():
        found = f"has the shape {lengths.shape}" if lengths.shape[1] != 1 else f"holds {lengths[bad][0]}"
        raise UsageError(f"{what} must have one whole number from 0 to {steps} for each sample, but {found}.")
    return np.arange(steps) < lengths


def unless_empty(mask: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """A stream that is all zeros is a missing modality."""
    return mask & (filled & mask).any(axis=1, keepdims=True)
