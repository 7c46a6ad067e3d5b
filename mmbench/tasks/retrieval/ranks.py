"""Ranks, by counting the candidates that score at least as well as the true one. Ties count against the model."""

from typing import NamedTuple

import torch
from torch import Tensor

from mmbench.errors import MMBenchError

# Small enough that a CPU reads each chunk from memory once and counts in its cache.
_CHUNK_SCORES = {"cpu": 1 << 18}
_LARGE_CHUNK = 1 << 26


class Ranks(NamedTuple):
    """`optimistic` counts only strictly better candidates, so it is lower exactly where there is a tie."""

    rank: Tensor
    optimistic: Tensor


def rank_matrix(scores: Tensor, owners: Tensor) -> tuple[Ranks, Ranks]:
    """Each row's rank of its own column, `owners[row]`, and each column's rank of its best own row.

    torchmetrics' `RetrievalRecall` will not do: it ignores scores of 0 or less, and every volume score is.
    """
    (count, width), true = scores.shape, scores.gather(1, owners[:, None])[:, 0]
    best = true.new_full((width,), -torch.inf).scatter_reduce(0, owners, true, "amax")
    # How many scores are (at least as high, higher).
    by_row, by_column = owners.new_zeros(2, count), owners.new_zeros(2, width)
    step = max(1, _CHUNK_SCORES.get(scores.device.type, _LARGE_CHUNK) // width)
    # Flags as floats: comparing into them and summing them is vectorised, which summing bools is not.
    buffer, highest = scores.new_empty(min(step, count), width), scores.new_zeros(())
    for start in range(0, count, step):
        rows = slice(start, start + step)
        flags = buffer[: len(chunk := scores[rows])]
        highest = torch.maximum(highest, chunk.amax())  # carries a NaN along
        for index, compare in enumerate((torch.ge, torch.gt)):
            by_row[index, rows] = compare(chunk, true[rows, None], out=flags).sum(dim=1)
            by_column[index] += compare(chunk, best, out=flags).sum(dim=0).long()
    require_numbers(highest)
    own_at_best = owners[true == best[owners]].bincount(minlength=width)
    # A row's count includes its true column, which is the 1 that a rank starts from.
    return Ranks(by_row[0], 1 + by_row[1]), Ranks(1 + by_column[0] - own_at_best, 1 + by_column[1])


def shortlist(scores: Tensor, row_labels: Tensor, column_labels: Tensor, depth: int) -> Tensor:
    """The columns of each row's `depth` best scores. A true column, one with the row's label, loses any tie."""
    step = max(1, (1 << 22) // scores.shape[1])
    picks = []
    for block, labels in zip(scores.split(step), row_labels.split(step), strict=True):
        just_below = block.nextafter(block.new_tensor(-torch.inf))
        block = torch.where(labels[:, None] == column_labels, just_below, block)
        picks.append(block.topk(min(depth, scores.shape[1]), dim=1).indices)
    return torch.cat(picks)


def reranked(first_stage: Ranks, new_scores: Tensor, is_true: Tensor) -> Ranks:
    """Ranks after ordering each shortlist by `new_scores`. A true candidate outside it keeps its rank."""
    best = new_scores.masked_fill(~is_true, -torch.inf).amax(dim=1, keepdim=True)
    listed = is_true.any(dim=1)
    counts = ((new_scores >= best) & ~is_true).sum(dim=1), (new_scores > best).sum(dim=1)
    return Ranks(*(torch.where(listed, 1 + count, old) for count, old in zip(counts, first_stage, strict=True)))


def require_numbers(scores: Tensor) -> None:
    if scores.isnan().any():
        raise MMBenchError("The method gave NaN scores, which have no rank. Nothing was stored for this run.")
